"""Linking C for a Cortex-M0, and counting its instructions in the Unicorn emulator."""

import subprocess
from pathlib import Path
from typing import NamedTuple

import numpy as np
import unicorn
from elftools.elf.elffile import ELFFile
from unicorn import arm_const

COMPILER = ["arm-none-eabi-gcc", "-mcpu=cortex-m0", "-mthumb", "-std=c99", "-Os"]
LINKER_FLAGS = ["-ffunction-sections", "-fdata-sections", "-Wl,--gc-sections", "-nostdlib"]
# The smallest versions of the routines that GCC may call, in place of a C library.
RUNTIME = """
#include <stddef.h>
void *memset(void *target, int value, size_t size) {
    while (size--) ((volatile char *)target)[size] = value;
    return target;
}
void *memcpy(void *target, const void *source, size_t size) {
    while (size--) ((volatile char *)target)[size] = ((const char *)source)[size];
    return target;
}
"""
MEMORY_SIZE = 1 << 24
INPUT_ADDRESS = MEMORY_SIZE - (1 << 16)  # the stack grows down from here
RETURN_ADDRESS = 0x100


class Firmware(NamedTuple):
    """One function, linked with all the code, data and library routines that it needs."""

    entry_address: int
    sections: dict[int, bytes]  # by address

    @property
    def flash_size(self):
        return sum(map(len, self.sections.values()))


def link_function(source_path, function_name, *flags):
    """Compile `source_path`, and link the function `function_name` without start-up code."""
    elf_path = Path(source_path).with_suffix(".elf")
    runtime_path = elf_path.with_name("runtime.c")
    runtime_path.write_text(RUNTIME)
    options = [*LINKER_FLAGS, *flags, f"-Wl,--entry={function_name}", "-o", elf_path]
    subprocess.run([*COMPILER, *options, source_path, runtime_path, "-lgcc"], check=True)
    with elf_path.open("rb") as file:
        elf = ELFFile(file)
        sections = {
            section["sh_addr"]: section.data()
            for section in elf.iter_sections()
            if section["sh_addr"] and section["sh_type"] != "SHT_NOBITS" and section["sh_size"]
        }
        return Firmware(entry_address=elf["e_entry"], sections=sections)


def run_function(firmware, rows, count_instructions=True):
    """Call the function with a pointer to each row. Return its results and instruction counts."""
    emulator = unicorn.Uc(unicorn.UC_ARCH_ARM, unicorn.UC_MODE_THUMB | unicorn.UC_MODE_MCLASS)
    emulator.ctl_set_cpu_model(arm_const.UC_CPU_ARM_CORTEX_M0)
    emulator.mem_map(0, MEMORY_SIZE)
    for address, content in firmware.sections.items():
        emulator.mem_write(address, content)
    results = []
    instruction_counts = []

    def count_instruction(*_):
        instruction_counts[-1] += 1

    if count_instructions:
        emulator.hook_add(unicorn.UC_HOOK_CODE, count_instruction)
    for row in rows:
        instruction_counts.append(0)
        emulator.mem_write(INPUT_ADDRESS, row.tobytes())
        emulator.reg_write(arm_const.UC_ARM_REG_R0, INPUT_ADDRESS)
        emulator.reg_write(arm_const.UC_ARM_REG_SP, INPUT_ADDRESS)
        emulator.reg_write(arm_const.UC_ARM_REG_LR, RETURN_ADDRESS | 1)
        emulator.emu_start(firmware.entry_address, RETURN_ADDRESS)
        results.append(emulator.reg_read(arm_const.UC_ARM_REG_R0))
    return np.array(results), np.array(instruction_counts)
