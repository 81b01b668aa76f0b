"""What is known of integers, masks and pointers. Ask `Facts`."""
