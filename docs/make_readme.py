"""Write the model that `terseboost demo` prints into the README, and plot its effects."""

import re
import subprocess
import sys
from pathlib import Path

from terseboost import plots
from terseboost._cli.demo import fit_demo


def insert_demo_output(readme, demo_output):
    """Return `readme` with its first text block replaced by the demo call, model and test R²."""
    excerpt = re.search(r"^TerseRegressor.*^Test R².*?\n", demo_output, re.S | re.M)[0]
    return re.sub(r"(?<=```text\n).*?(?=```)", lambda _: excerpt, readme, count=1, flags=re.S)


def save_demo_plot(path):
    demo = fit_demo()
    plots.effects(demo.estimator, demo.X_train, demo.y_train).savefig(path, dpi=120)


if __name__ == "__main__":
    path = Path(__file__).parents[1] / "README.md"
    demo = subprocess.check_output([sys.executable, "-m", "terseboost", "demo"], encoding="utf-8")
    path.write_text(insert_demo_output(path.read_text(encoding="utf-8"), demo), encoding="utf-8")
    save_demo_plot(Path(__file__).with_name("effects.png"))
