"""What holds files, other than a folder on this machine: archives and buckets."""
