"""Questions, gold answers and members' outputs, and the files that hold them."""
