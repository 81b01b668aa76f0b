"""Reading and editing IR: typed views, cloning, slicing and rebuilding."""
