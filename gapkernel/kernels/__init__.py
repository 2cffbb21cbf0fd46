"""What is computed: the base class, its algebra, and a file per kernel."""
