"""All that differs between the CPU and a GPU: allocating, copying and ordering."""
