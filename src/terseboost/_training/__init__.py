"""The trainers and the term search."""
