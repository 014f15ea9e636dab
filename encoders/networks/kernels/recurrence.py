"""The kernels of ../recurrence.py. There are 3 gates in a GRU, and 4 in an LSTM, in torch's order.

A step needs every unit's last result. So each program writes its own, counts itself among the `arrivals` of
its rows, and waits for the others.
"""

import triton
import triton.language as tl


@triton.jit
def _meet(arrivals: tl.tensor, steps_done: tl.tensor) -> None:
    tl.debug_barrier()
    tl.atomic_add(arrivals + tl.program_id(1), 1, sem="release")
    while tl.atomic_add(arrivals + tl.program_id(1), 0, sem="acquire") < steps_done * tl.num_programs(0):
        pass
    tl.debug_barrier()


@triton.jit
def _tanh(x: tl.tensor) -> tl.tensor:
    return 2 * tl.sigmoid(2 * x) - 1


@triton.jit
def _by_gate(x: tl.tensor, ROWS: tl.constexpr, UNITS: tl.constexpr) -> tuple[tl.tensor, ...]:
    """Of (rows, 4 * units), where a unit's gates stand side by side."""
    even, odd = tl.split(tl.reshape(x, (ROWS, UNITS, 2, 2)))
    first, third = tl.split(even)
    second, fourth = tl.split(odd)
    return first, second, third, fourth


@triton.jit
def recur(
    weight: tl.tensor,
    states: tl.tensor,
    inputs: tl.tensor,
    bias: tl.tensor,
    kept: tl.tensor,
    arrivals: tl.tensor,
    batch: tl.tensor,
    frames: tl.tensor,
    GATES: tl.constexpr,
    WIDTH: tl.constexpr,
    UNITS: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    """Run some units of some rows through all time steps, and keep what the gradient needs."""
    rows = tl.program_id(1) * ROWS + tl.arange(0, ROWS)[:, None]
    units, everyone = tl.program_id(0) * UNITS + tl.arange(0, UNITS)[None, :], tl.arange(0, WIDTH)
    column, inside = tl.arange(0, 4 * UNITS)[None, :], rows < batch
    sums, exists = column % 4 * WIDTH + tl.program_id(0) * UNITS + column // 4, column % 4 < GATES
    weights, biases = (
        tl.load(weight + sums * WIDTH + everyone[:, None], exists, 0),
        tl.load(bias + sums, exists, 0),
    )
    carried = tl.zeros((ROWS, UNITS), tl.float32)  # The GRU's state, or the LSTM's cell.
    step = 0
    while step < frames:
        now = rows.to(tl.int64) * frames + step
        # These are on their way while the others finish.
        own = inputs + now * (GATES * WIDTH) + units
        first, second = tl.load(own, inside, 0).to(tl.float32), tl.load(own + WIDTH, inside, 0).to(tl.float32)
        third = tl.load(own + 2 * WIDTH, inside, 0).to(tl.float32)
        if GATES == 4:
            fourth = tl.load(own + 3 * WIDTH, inside, 0).to(tl.float32)
        _meet(arrivals, step + 1)
        before = tl.load(
            states + (now - 1) * WIDTH + everyone[None, :], inside & (step > 0), 0, cache_modifier=".cg"
        )
        recalled = _by_gate(tl.dot(before.to(weights.dtype), weights) + biases, ROWS, UNITS)
        first, second, place = (
            tl.sigmoid(first + recalled[0]),
            tl.sigmoid(second + recalled[1]),
            now * (5 * WIDTH) + units,
        )
        if GATES == 3:
            fourth = recalled[2]
            third = _tanh(third + first * fourth)
            carried = third + second * (carried - third)
            state = carried
        else:
            third, fourth = _tanh(third + recalled[2]), tl.sigmoid(fourth + recalled[3])
            carried = second * carried + first * third
            state = fourth * _tanh(carried)
        tl.store(states + now * WIDTH + units, state, inside)
        tl.store(kept + place, first, inside)
        tl.store(kept + place + WIDTH, second, inside)
        tl.store(kept + place + 2 * WIDTH, third, inside)
        tl.store(kept + place + 3 * WIDTH, fourth, inside)
        if GATES == 4:
            tl.store(kept + place + 4 * WIDTH, carried, inside)
        step += 1


@triton.jit
def recur_gradient(
    weight: tl.tensor,
    states: tl.tensor,
    gradient: tl.tensor,
    kept: tl.tensor,
    of_inputs: tl.tensor,
    of_recalled: tl.tensor,
    arrivals: tl.tensor,
    batch: tl.tensor,
    frames: tl.tensor,
    GATES: tl.constexpr,
    WIDTH: tl.constexpr,
    UNITS: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    """Run back through all time steps, and leave the gradients of the gates' sums."""
    rows = tl.program_id(1) * ROWS + tl.arange(0, ROWS)[:, None]
    units, inside = tl.program_id(0) * UNITS + tl.arange(0, UNITS)[None, :], rows < batch
    # The product is long and narrow, so it is cut along its sum, into one part for each warp.
    PARTS: tl.constexpr = 8 if WIDTH * weight.dtype.element_ty.primitive_bitwidth > 4096 else 4
    starts, within = (
        tl.arange(0, PARTS)[:, None, None] * (4 * WIDTH // PARTS),
        tl.arange(0, 4 * WIDTH // PARTS),
    )
    down, across = starts + within[None, :, None], starts + within[None, None, :]
    weights = tl.load(weight + down * WIDTH + units[None], down < GATES * WIDTH, 0)
    carried = tl.zeros((ROWS, UNITS), tl.float32)
    done = 0
    while done < frames:
        step = frames - 1 - done
        now = rows.to(tl.int64) * frames + step
        place = kept + now * (5 * WIDTH) + units
        first, second = tl.load(place, inside, 0), tl.load(place + WIDTH, inside, 0)
        third, fourth = tl.load(place + 2 * WIDTH, inside, 0), tl.load(place + 3 * WIDTH, inside, 0)
        if GATES == 3:
            before = tl.load(states + (now - 1) * WIDTH + units, inside & (step > 0), 0)
        else:
            before, cell = (
                tl.load(place - WIDTH, inside & (step > 0), 0),
                tl.load(place + 4 * WIDTH, inside, 0),
            )
        of_state = tl.load(gradient + now * WIDTH + units, inside, 0)
        _meet(arrivals, done + 1)
        wanted = inside[None] & (across < GATES * WIDTH) & (done > 0)
        later = tl.load(
            of_recalled + (now[None] + 1) * (GATES * WIDTH) + across, wanted, 0, cache_modifier=".cg"
        )
        of_state += tl.sum(tl.dot(later, weights), 0)
        own = now * (GATES * WIDTH) + units
        if GATES == 3:
            of_state += carried
            of_third = of_state * (1 - second) * (1 - third * third)
            of_first, of_second = of_third * fourth, of_state * (before - third)
            carried = of_state * second
            tl.store(of_recalled + own + 2 * WIDTH, of_third * first, inside)
        else:
            squashed = _tanh(cell)
            of_cell = carried + of_state * fourth * (1 - squashed * squashed)
            of_first, of_second, of_third = (
                of_cell * third,
                of_cell * before,
                of_cell * first * (1 - third * third),
            )
            carried, of_fourth = of_cell * second, of_state * squashed * fourth * (1 - fourth)
            tl.store(of_recalled + own + 2 * WIDTH, of_third, inside)
            tl.store(of_recalled + own + 3 * WIDTH, of_fourth, inside)
            tl.store(of_inputs + own + 3 * WIDTH, of_fourth, inside)
        of_first, of_second = of_first * first * (1 - first), of_second * second * (1 - second)
        tl.store(of_recalled + own, of_first, inside)
        tl.store(of_recalled + own + WIDTH, of_second, inside)
        tl.store(of_inputs + own, of_first, inside)
        tl.store(of_inputs + own + WIDTH, of_second, inside)
        tl.store(of_inputs + own + 2 * WIDTH, of_third, inside)
        done += 1
