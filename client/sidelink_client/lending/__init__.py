"""A device's samples, and the loans that it makes and takes."""
