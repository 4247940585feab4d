"""Writes vector code as Python expressions, and compiles it for this CPU with llvmlite.

A kernel compiles in some milliseconds with its sizes and constants built in. So there is no
compiler to install, no cache of compiled code to go stale, and no slow path for the first batches.

An operation on a `Value` computes nothing: it adds an instruction to the `Function` being built.
So a Python `if` or `for` runs once, while compiling, and `when` and `each` run in the machine code.
A vector holds several numbers, its *lanes*. A *strip* is one vector's worth of a longer array.

Example:
    code = Function(arguments=2)
    source, target = code.arguments
    for at, lanes in code.strips(100, 32):
        (target + at).store((source + at).load(U8, lanes) + 1)
    add_one = code.compile(target)  # Call it with two addresses of 100 bytes.
"""

import ctypes
import platform
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeAlias

from llvmlite import binding, ir

U8, I16, I32, I64 = (ir.IntType(bits) for bits in (8, 16, 32, 64))
F16, F32, F64 = ir.HalfType(), ir.FloatType(), ir.DoubleType()

Operand: TypeAlias = "Value | float | Sequence[float]"


def _operator(for_integers: str, for_floats: str = "") -> Callable[["Value", Operand], "Value"]:
    def apply(self: "Value", other: Operand) -> "Value":
        emit = getattr(self.builder, for_floats if self.is_float else for_integers)
        return self.wrap(emit(*_matched(self, other)))

    return apply


class Value:
    """A number, or a vector of them, in the function being built."""

    def __init__(self, builder: Any, raw: Any) -> None:
        self.builder = builder
        self.raw = raw
        self.lanes: int | None = raw.type.count if isinstance(raw.type, ir.VectorType) else None
        self.kind = raw.type.element if self.lanes else raw.type
        self.is_float = self.kind in (F32, F64)

    __add__ = _operator("add", "fadd")
    __sub__ = _operator("sub", "fsub")
    __mul__ = _operator("mul", "fmul")
    __truediv__ = _operator("", "fdiv")
    __floordiv__ = _operator("udiv")
    __lshift__ = _operator("shl")
    __rshift__ = _operator("lshr")
    __and__ = _operator("and_")
    __or__ = _operator("or_")
    signed_shift = _operator("ashr")

    def __gt__(self, other: Operand) -> "Value":
        compare = self.builder.fcmp_ordered if self.is_float else self.builder.icmp_signed
        return self.wrap(compare(">", *_matched(self, other)))

    def wrap(self, raw: Any) -> "Value":
        return Value(self.builder, raw)

    def like(self, other: Operand) -> "Value":
        """The operand with this value's type. A sequence repeats across the lanes."""
        if isinstance(other, Value):
            return other.spread(self.lanes) if self.lanes and not other.lanes else other
        if self.lanes is None:
            return self.wrap(self.kind(other))
        pattern = other if isinstance(other, Sequence) else [other]
        lanes = [self.kind(pattern[lane % len(pattern)]) for lane in range(self.lanes)]
        return self.wrap(self.raw.type(lanes))

    def spread(self, lanes: int) -> "Value":
        """This number in every lane."""
        empty = _vector(self.kind, 1)(None)
        single = self.wrap(self.builder.insert_element(empty, self.raw, I32(0)))
        return single.shuffle(single, [0] * lanes)

    def sum(self) -> "Value":
        return _intrinsic(f"llvm.vector.reduce.add.v{self.lanes}{self.kind}", self.kind, self)

    def to(self, kind: Any) -> "Value":
        """Integers widen as unsigned. Floats lose their fraction, or round to float16."""
        if kind == self.kind:
            return self
        if kind == F16:
            convert = self.builder.fptrunc
        elif kind in (F32, F64):
            convert = self.builder.sitofp
        elif self.is_float:
            convert = self.builder.fptosi
        else:
            convert = self.builder.zext if kind.width > self.kind.width else self.builder.trunc
        return self.wrap(convert(self.raw, _vector(kind, self.lanes)))

    def bits(self) -> "Value":
        """A float32's bits, as an integer."""
        return self.wrap(self.builder.bitcast(self.raw, _vector(I32, self.lanes)))

    def view(self, kind: Any) -> "Value":
        """This vector's bytes as integers of another width, as if stored and loaded again."""
        lanes = (self.lanes or 1) * self.kind.width // kind.width
        return self.wrap(self.builder.bitcast(self.raw, _vector(kind, lanes)))

    def shuffle(self, other: "Value", lanes: Sequence[int]) -> "Value":
        """Picks lanes from this vector followed by the other."""
        return self.wrap(self.builder.shuffle_vector(self.raw, other.raw, _mask(tuple(lanes))))

    def pick(self, order: "Value") -> "Value":
        """Like `shuffle` for 32 bytes, in an order that is known only at run time.

        A byte stays within its half. The result has the type of `order`. Needs `can_pick`.
        """
        places = self.wrap(self.builder.bitcast(order.raw, self.raw.type))
        picked = _intrinsic("llvm.x86.avx2.pshuf.b", self.raw.type, self, places)
        return self.wrap(self.builder.bitcast(picked.raw, order.raw.type))

    def load(self, kind: Any, lanes: int | None = None) -> "Value":
        """Reads from the address that this value holds."""
        loaded = _vector(kind, lanes)
        return self.wrap(self.builder.load(self._pointer(loaded), align=1, typ=loaded))

    def prefetch(self) -> None:
        """Starts to load this address, valid or not, into the outer caches."""
        read, outer_cache, data = (self.wrap(I32(flag)) for flag in (0, 1, 1))
        pointer = self.wrap(self._pointer(U8))
        _intrinsic("llvm.prefetch.p0", ir.VoidType(), pointer, read, outer_cache, data)

    def gather(self, offsets: "Value") -> "Value":
        """Reads 4 bytes at each offset from this address."""
        builder = self.builder
        words = offsets.raw.type(None)
        # Lane by lane, since LLVM's gather intrinsic differs between its releases.
        for at in range(offsets.lanes or 0):
            offset = self.wrap(builder.extract_element(offsets.raw, I32(at)))
            word = (self + offset.to(I64)).load(I32)
            words = builder.insert_element(words, word.raw, I32(at))
        return self.wrap(words)

    def store(self, value: "Value", *, streaming: bool = False) -> None:
        """Writes to this address. A streaming store skips the caches, and must be aligned."""
        pointer = self._pointer(value.raw.type)
        store = self.builder.store(value.raw, pointer, align=64 if streaming else 1)
        if streaming:
            store.set_metadata("nontemporal", self.builder.module.add_metadata([I32(1)]))

    def fetch_add(self, amount: "int | Value") -> "Value":
        """Adds to the counter at this address atomically, and gives its earlier value."""
        added = self.like(amount).raw
        return self.wrap(self.builder.atomic_rmw("add", self._pointer(I64), added, "seq_cst"))

    def call(self, *arguments: "Value") -> "Value":
        """Calls the C function at this address. It takes 64-bit integers, and gives one."""
        function = self._pointer(ir.FunctionType(I64, [I64] * len(arguments)))
        return self.wrap(self.builder.call(function, [argument.raw for argument in arguments]))

    def _pointer(self, pointee: Any) -> Any:
        return self.builder.inttoptr(self.raw, ir.PointerType(pointee))


def where(condition: Value, chosen: Operand, otherwise: Value) -> Value:
    picked = otherwise.builder.select(condition.raw, otherwise.like(chosen).raw, otherwise.raw)
    return otherwise.wrap(picked)


def minimum(first: Value, second: Operand) -> Value:
    return where(first > second, second, first)


def maximum(first: Value, second: Operand) -> Value:
    return where(first.like(second) > first, second, first)


def clamp(value: Value, least: Operand, most: Operand) -> Value:
    return minimum(maximum(value, least), most)


def floor(value: Value) -> Value:
    if _x86_has("sse4.1"):
        kind = f"v{value.lanes}f32" if value.lanes else "f32"
        return _intrinsic(f"llvm.floor.{kind}", value.raw.type, value)
    # Through integers, since a CPU without a rounding instruction would need the C library.
    cut = value.to(I32).to(F32)
    return where(cut > value, cut - 1.0, cut)


def fma(value: Value, factor: Operand, addend: Value) -> Value:
    """`value * factor + addend`, rounded once. Needs `has_fma`."""
    name = f"llvm.fma.v{value.lanes}f32"
    return _intrinsic(name, value.raw.type, value, value.like(factor), addend)


def dot_pairs(first: Value, second: Value) -> Value:
    """Multiplies signed 16-bit lanes, and adds each two neighbours in 32 bits.

    On x86, LLVM makes one `pmaddwd` of these steps.
    """
    lanes = first.lanes or 1
    left, right = (first.builder.sext(one.raw, _vector(I32, lanes)) for one in (first, second))
    products = first.wrap(left) * first.wrap(right)
    even, odd = (products.shuffle(products, range(start, lanes, 2)) for start in range(2))
    return even + odd


def has_fma() -> bool:
    return _x86_has("fma") or platform.machine().lower() in ("aarch64", "arm64")


def can_pick() -> bool:
    return _x86_has("avx2")


def _matched(first: Value, second: Operand) -> tuple[Any, Any]:
    """Both operands as LLVM values of one type. A single number is spread over the lanes."""
    other = first.like(second)
    return other.like(first).raw, other.raw


def _intrinsic(name: str, result: Any, *arguments: Value) -> Value:
    builder = arguments[0].builder
    signature = ir.FunctionType(result, [argument.raw.type for argument in arguments])
    function = builder.module.declare_intrinsic(name, (), signature)
    return Value(builder, builder.call(function, [argument.raw for argument in arguments]))


def interleave(first: Value, second: Value, third: Value) -> Value:
    """From three vectors, such as RRR, GGG and BBB, to one: RGBRGBRGB."""
    lanes = first.lanes or 1
    both = range(2 * lanes)
    order = [vector * lanes + lane for lane in range(lanes) for vector in range(3)]
    return first.shuffle(second, both).shuffle(third.shuffle(third, both), order)


@cache
def _mask(lanes: tuple[int, ...]) -> Any:
    """Kept, since llvmlite is slow to make a vector of constants and to spell it out."""
    return ir.VectorType(I32, len(lanes))([I32(lane) for lane in lanes])


def _vector(kind: Any, lanes: int | None) -> Any:
    return ir.VectorType(kind, lanes) if lanes else kind


class Function:
    """A function from addresses to one integer, under construction."""

    def __init__(self, arguments: int = 1) -> None:
        self._module = ir.Module()
        function = ir.Function(self._module, ir.FunctionType(I64, [I64] * arguments), "kernel")
        self._builder = ir.IRBuilder(function.append_basic_block())
        self.arguments = [Value(self._builder, argument) for argument in function.args]

    def variable(self, initial: int) -> Value:
        """The address of a new 64-bit integer."""
        with self._builder.goto_entry_block():
            slot = self._builder.alloca(I64)
        address = Value(self._builder, self._builder.ptrtoint(slot, I64))
        address.store(address.like(initial))
        return address

    @contextmanager
    def each(self, stop: int | Value, step: int = 1) -> Iterator[Value]:
        """Loops over `range(0, stop, step)`, which must not be empty."""
        builder = self._builder
        before = builder.block
        body = builder.append_basic_block()
        builder.branch(body)
        builder.position_at_end(body)
        index = builder.phi(I64)
        yield Value(builder, index)
        following = builder.add(index, I64(step))
        index.add_incoming(I64(0), before)
        index.add_incoming(following, builder.block)
        after = builder.append_basic_block()
        has_more = builder.icmp_signed("<", following, self.arguments[0].like(stop).raw)
        builder.cbranch(has_more, body, after)
        builder.position_at_end(after)

    def fold(self, stop: Value, initial: Value, step: Callable[[Value, Value], Value]) -> Value:
        """Loops as `each` does, with `value = step(value, index)`, and gives the last value."""
        before = self._builder.block
        with self.each(stop) as index:
            carried = self._builder.phi(initial.raw.type)
            result = step(initial.wrap(carried), index)
            carried.add_incoming(initial.raw, before)
            carried.add_incoming(result.raw, self._builder.block)
        return result

    @contextmanager
    def linked(self, first: Value, offset: int) -> Iterator[Value]:
        """Loops over a linked list, whose nodes hold the next one's address, or 0, at `offset`."""
        builder = self._builder
        before = builder.block
        body = builder.append_basic_block()
        builder.branch(body)
        builder.position_at_end(body)
        node = Value(builder, builder.phi(I64))
        yield node
        following = (node + offset).load(I64)
        node.raw.add_incoming(first.raw, before)
        node.raw.add_incoming(following.raw, builder.block)
        after = builder.append_basic_block()
        builder.cbranch((following > 0).raw, body, after)
        builder.position_at_end(after)

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        with self._builder.if_then(condition.raw):
            yield

    def strips(self, length: int, lanes: int) -> Iterator[tuple[Value, int]]:
        """Loops over `length` elements as `(start, lanes)`. The last strip may be narrower."""
        whole = length - length % lanes
        if whole:
            with self.each(whole, lanes) as start:
                yield start, lanes
        if whole < length:
            yield self.arguments[0].like(whole), length - whole

    @contextmanager
    def claiming(self, counter: Value, stop: Value, most: int) -> Iterator[tuple[Value, Value]]:
        """Shares `range(stop)` among threads, through the counter at this address.

        Each turn of the loop gets `(first, length)`: up to `most` numbers that no other thread has.
        """
        builder = self._builder
        claim, body, after = (builder.append_basic_block() for _ in range(3))
        builder.branch(claim)
        builder.position_at_end(claim)
        index = counter.fetch_add(most)
        builder.cbranch(builder.icmp_signed("<", index.raw, stop.raw), body, after)
        builder.position_at_end(body)
        yield index, minimum(stop - index, most)
        builder.branch(claim)
        builder.position_at_end(after)

    def finish_streaming(self) -> None:
        """Makes earlier streaming stores visible before a later `fetch_add`."""
        if _is_x86():  # Arm's atomics order them like any other store.
            fence = ir.FunctionType(ir.VoidType(), [])
            self._builder.call(self._module.declare_intrinsic("llvm.x86.sse.sfence", (), fence), [])

    def compile(self, result: Value) -> Callable[..., int]:
        """The machine code, as a callable that releases the GIL."""
        self._builder.ret(result.raw)
        binding.initialize_native_target()
        binding.initialize_native_asmprinter()
        binding.check_jit_execution()
        features = binding.get_host_cpu_features()
        source = str(self._module)
        if "half" in source and _is_x86() and not _x86_has("f16c"):
            # LLVM would call a helper that is not linked in.
            raise OSError("this CPU cannot convert to float16")
        machine = binding.Target.from_triple(binding.get_process_triple()).create_target_machine(
            binding.get_host_cpu_name(), features.flatten(), opt=2, jit=True
        )
        module = binding.parse_assembly(source)
        module.verify()
        engine = binding.create_mcjit_compiler(module, machine)
        engine.finalize_object()
        signature = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_void_p] * len(self.arguments))
        compiled: Any = signature(engine.get_function_address("kernel"))
        compiled.engine = engine  # It owns the code.
        return compiled  # type: ignore[no-any-return]


def _is_x86() -> bool:
    return platform.machine().lower() in ("x86_64", "amd64")


@cache
def _x86_has(feature: str) -> bool:
    return _is_x86() and bool(binding.get_host_cpu_features().get(feature))


LOADS_KEEP_ORDER = _is_x86()
"""Whether a thread that sees a raised counter by a plain read also sees all earlier stores."""
