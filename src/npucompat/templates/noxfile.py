"""`nox -s matrix` measures the combinations of matrix.toml. `nox -s check -- OLD NEW` compares two of them."""

from npucompat.sessions import check, grid, matrix, measure

__all__ = ["check", "grid", "matrix", "measure"]
