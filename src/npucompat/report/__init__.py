"""The grid and the upgrade verdict, in each of their forms."""
