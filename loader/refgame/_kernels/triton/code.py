# mypy: disable-error-code="untyped-decorator"
"""The Triton kernels that copy rows and assemble images, and the parts that all kernels share.

The addresses of rows are uploaded for many steps at once. `first` is where this step's begin.
Arguments in capitals are constants, for which Triton compiles a kernel of its own.
"""

import torch
import triton
import triton.language as tl

from ..kernel import GRAY_WEIGHTS

RED, GREEN, BLUE = (tl.constexpr(weight) for weight in GRAY_WEIGHTS)
# ROCm's torch also calls its cards "cuda", but they have no PTX.
HAS_PTX = tl.constexpr(torch.version.hip is None)

# Triton would build the alignment of these arguments at the first launch into the code. We launch
# that code again directly, with other values, so it must assume nothing about them.
kernel = triton.jit(do_not_specialize=["addresses", "first", "count", "draws"])


@triton.jit
def product(left: tl.tensor, right: tl.tensor) -> tl.tensor:
    """`left * right` in float32, rounded before anything is added to it, as on the CPU.

    Use it for every product of floats. On sm_100 and sm_120, Triton 3.5 and 3.6 multiply in pairs,
    and `ptxas` fuses a pair with the sum that follows even when fusion is off.
    """
    if HAS_PTX:
        result = tl.inline_asm_elementwise(
            "mul.rn.f32 $0, $1, $2;", "=f,f,f", [left, right], tl.float32, is_pure=True, pack=1
        )
    else:
        result = left * right
    return result


@triton.jit
def _by_channel(channel: tl.tensor, VALUES: tl.constexpr, AT: tl.constexpr) -> tl.tensor:
    """Each lane's own channel's value, of the three from `VALUES[AT]` on."""
    # Triton 3.3 cannot index a constant tuple itself. A tiny bare number would be a float64.
    first = tl.full([1], tl.constexpr(VALUES).value[AT], tl.float32)
    second = tl.full([1], tl.constexpr(VALUES).value[AT + 1], tl.float32)
    third = tl.full([1], tl.constexpr(VALUES).value[AT + 2], tl.float32)
    return tl.where(channel == 0, first, tl.where(channel == 1, second, third))


@triton.jit
def _divide(values: tl.tensor, channel: tl.tensor, BY: tl.constexpr) -> tl.tensor:
    """Divides by two multiplications where `exact_reciprocal` allows, else by a true division.

    `BY` has 9 values, one for each channel of each: the divisor, and its reciprocal's high and low
    part. The last 6 are `None` if there is no exact reciprocal.
    """
    if tl.constexpr(BY).value[3] is None:
        values = tl.div_rn(values, _by_channel(channel, BY, 0).broadcast_to(values.shape))
    else:
        high = _by_channel(channel, BY, 3).broadcast_to(values.shape)
        correction = product(values, _by_channel(channel, BY, 6))
        values = tl.fma(values, high, correction)
    return values


@triton.jit
def _to_bfloat16(values: tl.tensor) -> tl.tensor:
    # By hand, since cards before sm_80 have no instruction for it. Ties go to even.
    bits = values.to(tl.uint32, bitcast=True)
    rounded = (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16
    return rounded.to(tl.uint16).to(tl.bfloat16, bitcast=True)


@triton.jit
def finish(
    levels: tl.tensor,
    channel: tl.tensor,
    out: tl.tensor,
    DIVISOR: tl.constexpr,
    MEAN: tl.constexpr,
    STD: tl.constexpr,
) -> tl.tensor:
    """From grey levels to the output's type. A step that is `None` is left out."""
    dtype: tl.constexpr = out.dtype.element_ty
    values = levels
    if dtype != tl.uint8:
        values = values.to(tl.float32)
        if DIVISOR is not None:
            values = _divide(values, channel, DIVISOR)
        if MEAN is not None:
            values -= _by_channel(channel, MEAN, 0)
        if STD is not None:
            values = _divide(values, channel, STD)
        if dtype == tl.bfloat16:
            values = _to_bfloat16(values)
    elif levels.dtype == tl.float32:
        values = (values + 0.5).to(tl.int32)
    return values.to(dtype)


@triton.jit
def gray_level(red: tl.tensor, green: tl.tensor, blue: tl.tensor) -> tl.tensor:
    return (red * RED + green * GREEN + blue * BLUE + 0x8000) >> 16


@triton.jit
def write_pixels(
    out: tl.tensor,
    pixel: tl.tensor,
    inside: tl.tensor,
    first: tl.tensor,
    second: tl.tensor,
    third: tl.tensor,
    AREA: tl.constexpr,
    CHANNELS: tl.constexpr,
    CHANNELS_LAST: tl.constexpr,
    DIVISOR: tl.constexpr,
    MEAN: tl.constexpr,
    STD: tl.constexpr,
) -> None:
    """Finishes the levels of each channel, and stores them in the image at `out`."""
    for channel in tl.static_range(CHANNELS):
        levels = first if channel == 0 else second if channel == 1 else third
        values = finish(levels, tl.full(levels.shape, channel, tl.int32), out, DIVISOR, MEAN, STD)
        offsets = pixel * CHANNELS + channel if CHANNELS_LAST else channel * AREA + pixel
        tl.store(out + offsets, values, inside)


@triton.jit
def row_at(address: tl.tensor, SIZE: tl.constexpr) -> tl.tensor:
    """A pointer to a row, with its alignment, which lets Triton load up to 16 bytes at once.

    A block of rows starts on a multiple of 16. `SIZE & -SIZE` is the power of two in `SIZE`.
    """
    row = address.to(tl.pointer_type(tl.uint8))
    return tl.multiple_of(row, 16 if SIZE % 16 == 0 else SIZE & -SIZE)


@kernel
def copy_rows(
    out: tl.tensor,
    addresses: tl.tensor,
    first: tl.int64,
    count: tl.int64,
    SIZE: tl.constexpr,
    ROWS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Each program copies a block of each of `ROWS` rows."""
    blocks: tl.constexpr = (SIZE + BLOCK - 1) // BLOCK
    index = (tl.program_id(0) // blocks).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    rows = row_at(tl.load(addresses + first + index, index < count, 0), SIZE)
    offsets = (tl.program_id(0) % blocks * BLOCK + tl.arange(0, BLOCK))[None, :]
    inside = (index < count)[:, None] & (offsets < SIZE)
    values = tl.load(rows[:, None] + offsets, inside)
    tl.store(out + index[:, None] * SIZE + offsets, values, inside)


@kernel
def assemble_images(
    out: tl.tensor,
    addresses: tl.tensor,
    first: tl.int64,
    AREA: tl.constexpr,
    CHANNELS: tl.constexpr,
    REVERSED: tl.constexpr,
    CHANNELS_LAST: tl.constexpr,
    DIVISOR: tl.constexpr,
    MEAN: tl.constexpr,
    STD: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Each program writes a block of one plane, or of one image if channels are last.

    Within a plane, all of a program's values share their mean and std.
    """
    length: tl.constexpr = AREA * CHANNELS if CHANNELS_LAST else AREA
    blocks: tl.constexpr = (length + BLOCK - 1) // BLOCK
    part = tl.program_id(0) // blocks
    offsets = tl.program_id(0) % blocks * BLOCK + tl.arange(0, BLOCK)
    inside = offsets < length
    if CHANNELS_LAST:
        image, channel, pixel = part, offsets % CHANNELS, offsets // CHANNELS
    else:
        image, channel, pixel = part // CHANNELS, part % CHANNELS, offsets
    row = row_at(tl.load(addresses + first + image), 3 * AREA)

    if CHANNELS == 1:
        red = tl.load(row + pixel, inside).to(tl.int32)
        green = tl.load(row + AREA + pixel, inside).to(tl.int32)
        blue = tl.load(row + 2 * AREA + pixel, inside).to(tl.int32)
        values = gray_level(red, green, blue)
    else:
        plane = 2 - channel if REVERSED else channel
        values = tl.load(row + plane * AREA + pixel, inside)

    values = finish(values, channel, out, DIVISOR, MEAN, STD)
    # The offset is 64-bit, since batches pass 2 GiB.
    tl.store(out + part.to(tl.int64) * length + offsets, values, inside)
