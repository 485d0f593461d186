"""Reading sets of pictures, and storing each as one file."""
