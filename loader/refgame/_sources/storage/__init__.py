"""Where files are: on a disk, in archives or in buckets. Each is a `Tree`."""
