# mypy: disable-error-code="untyped-decorator"
"""The Triton kernel. Each program writes one block of one image, in the output's own order."""

import triton
import triton.language as tl

from .kernel import GRAY_WEIGHTS

RED, GREEN, BLUE = (tl.constexpr(weight) for weight in GRAY_WEIGHTS)


@triton.jit
def _by_channel(channel: tl.tensor, first: float, second: float, third: float) -> tl.tensor:
    return tl.where(channel == 0, first, tl.where(channel == 1, second, third))


@triton.jit
def _to_bfloat16(values: tl.tensor) -> tl.tensor:
    # By hand, since the interpreter does not round to the nearest.
    bits = values.to(tl.uint32, bitcast=True)
    rounded = (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16
    return rounded.to(tl.uint16).to(tl.bfloat16, bitcast=True)


@triton.jit
def finish(
    levels: tl.tensor, channel: tl.tensor, out: tl.tensor, SCALING: tl.constexpr
) -> tl.tensor:
    """From grey levels to the output's type. `SCALING` is the divisor, 3 means and 3 stds."""
    dtype: tl.constexpr = out.dtype.element_ty
    values = levels
    if dtype != tl.uint8:
        values = values.to(tl.float32)
        if SCALING[0] is not None:
            values = tl.div_rn(values, tl.full(values.shape, SCALING[0], tl.float32))
        if SCALING[1] is not None:
            values -= _by_channel(channel, SCALING[1], SCALING[2], SCALING[3])
        if SCALING[4] is not None:
            values = tl.div_rn(values, _by_channel(channel, SCALING[4], SCALING[5], SCALING[6]))
        if dtype == tl.bfloat16:
            values = _to_bfloat16(values)
    elif levels.dtype == tl.float32:
        values = (values + 0.5).to(tl.int32)
    return values.to(dtype)


@triton.jit
def row_at(entry: tl.tensor, SIZE: tl.constexpr) -> tl.tensor:
    """Blocks of rows start on 16 bytes. Where each row then does too, loads can be that wide."""
    row = tl.load(entry).to(tl.pointer_type(tl.uint8))
    return tl.multiple_of(row, 16) if SIZE % 16 == 0 else row


# Addresses are slices at any alignment, which must not cause a second compilation.
@triton.jit(do_not_specialize_on_alignment=["addresses"])
def copy_rows(
    out: tl.tensor, addresses: tl.tensor, SIZE: tl.constexpr, BLOCK: tl.constexpr
) -> None:
    blocks: tl.constexpr = (SIZE + BLOCK - 1) // BLOCK
    index = (tl.program_id(0) // blocks).to(tl.int64)
    offsets = tl.program_id(0) % blocks * BLOCK + tl.arange(0, BLOCK)
    values = tl.load(row_at(addresses + index, SIZE) + offsets, offsets < SIZE)
    tl.store(out + index * SIZE + offsets, values, offsets < SIZE)


@triton.jit(do_not_specialize_on_alignment=["addresses"])
def assemble_images(
    out: tl.tensor,
    addresses: tl.tensor,
    AREA: tl.constexpr,
    CHANNELS: tl.constexpr,
    REVERSED: tl.constexpr,
    CHANNELS_LAST: tl.constexpr,
    SCALING: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    blocks: tl.constexpr = (AREA * CHANNELS + BLOCK - 1) // BLOCK
    # Offsets of whole images are 64-bit, since stores and batches pass 2 GiB.
    image = (tl.program_id(0) // blocks).to(tl.int64)
    row = row_at(addresses + image, 3 * AREA)

    offsets = tl.program_id(0) % blocks * BLOCK + tl.arange(0, BLOCK)
    inside = offsets < AREA * CHANNELS
    if CHANNELS_LAST:
        channel, pixel = offsets % CHANNELS, offsets // CHANNELS
    else:
        channel, pixel = offsets // AREA, offsets % AREA

    if CHANNELS == 1:
        red = tl.load(row + pixel, inside).to(tl.int32)
        green = tl.load(row + AREA + pixel, inside).to(tl.int32)
        blue = tl.load(row + 2 * AREA + pixel, inside).to(tl.int32)
        values = (red * RED + green * GREEN + blue * BLUE + 0x8000) >> 16
    else:
        plane = 2 - channel if REVERSED else channel
        values = tl.load(row + plane * AREA + pixel, inside)

    values = finish(values, channel, out, SCALING)
    tl.store(out + image * (AREA * CHANNELS) + offsets, values, inside)
