"""One policy a file: a frozen recipe, and the two kernels that carry it out."""
