"""Keeps scans and decoded rows on disk between runs.

Format version 1: an entry's files are named `v1-<hash>.<extension>`, where the hash is XXH3-64 of
its `.json` file. Numbers are little-endian, and nothing is pickled.

    .json     What the entry is of. For rows: the data set's real path, the row format, the decoder,
              and the versions of the libraries that decode and resize. For features, also the
              encoder's hash and the row type.
    .rows     Row i at offset `i * 3 * H * W`, as uint8 `[3,H,W]` in RGB order. Packed rows and
              features lie likewise, each with its own size.
    .index    Entry i at offset `i * 16`: the key and the checksum of row i, as uint64.
    .origins  Optional. Entries of three 64-bit numbers. Entry 0 is `rgorigin`, the version 1, and
              when `.rows` was begun. Entry i + 1 is row i's checksum, its file's inode, and when
              that was read.
    .claims   Empty. A process locks one byte of it for each chunk of features that it is encoding.
    .scan     The item table and the stamps that it depends on, as a NumPy `.npz`.
    .checked  The keys of images that `on_error="skip"` has decoded, in the same format.
    .digests  The keys of images with the XXH3-64 of their bytes, for the service's fingerprint, in
              the same format.

An image's identity is XXH3-128 of its catalog key, size, mtime and ctime (in ns, as decimals),
joined by zero bytes. The upper half is the key. The lower half seeds the XXH3-64 of the row, which
is the checksum, so a row passes only as that image's. The latest entry for a key counts.

Files that were unpacked together can share size and times, so a row counts only if its inode is the
image's too. Where that differs, as on mounts that number files anew, or is unknown, as in a cache
from refgame 0.1, the row counts if no folder or link on the image's path may have been renamed
since. Their times show that, except for a folder above the data set that has also gained or lost an
entry.

A writer takes `flock` on the index, appends rows past the end of both files, then appends their
entries. Nothing is ever overwritten, and a reader trusts nothing but a checksum.
"""
