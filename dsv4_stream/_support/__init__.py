"""What exists only for mypyc and for speed."""
