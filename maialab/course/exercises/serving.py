"""The checkers of *Serving*."""

from collections.abc import Callable, Sequence

from maialab._support.arrays import Array
from maialab.charts.data import Axis, Timeline
from maialab.course.exercises.cases import MarkedCase, judge_cases
from maialab.course.exercises.verdict import StudentAnswer, Verdict, as_settings, judge_function, judge_number
from maialab.course.explorers.serving import llama
from maialab.serving import Target, Workload, serve
from maialab.serving.charts import percentile_chart

# The briefs.
RATE = 12
TTFT = 0.5
TPOT = 0.025
TOKENS = 301
FIXED_TIME = 9e-3
TIME_PER_TOKEN = 0.05e-3
PREFILL_TIME = 30e-3
OUTPUT = 200
CACHED = 0.8
LIMIT = 30e-3
CLAIMED = 10e-3
MIXED = Workload(3000, 60, spread=1.1)
TIGHTER = Target(ttft=3, tpot=0.02)
SHARE = 0.98
MOST_DRAFTS = 16
STEP_FIXED = 10
PROMPT_TOKENS_A_MS = 50


def in_flight(answer: StudentAnswer) -> Verdict:
    """Little's law."""
    stay = TTFT + (TOKENS - 1) * TPOT
    mistakes = {
        "That leaves out the time to the first token.": RATE * (stay - TTFT),
        "That is the seconds that one request stays. How many arrive meanwhile?": stay,
        "That counts only those that have no token yet.": RATE * TTFT,
    }
    return judge_number(answer, RATE * stay, 0.01, mistakes, "The law needs nothing else, not even the scheduler.")


def with_a_cache(answer: StudentAnswer) -> Verdict:
    """The highest rate within a time per token, when most of each prompt is cached."""
    load = 1 - FIXED_TIME / LIMIT
    decoding = OUTPUT * TIME_PER_TOKEN
    work = (1 - CACHED) * PREFILL_TIME + decoding
    mistakes = {
        "That is the rate with no cache.": load / (PREFILL_TIME + decoding),
        "At that rate the time per token grows without limit. What load does the target allow?": 1 / work,
        "The cache saves prefill, and saves no decoding.": load / ((1 - CACHED) * (PREFILL_TIME + decoding)),
        "That prefills the cached part, and skips the rest.": load / (CACHED * PREFILL_TIME + decoding),
        "The target allows a load of one less the ratio of the two times.": (1 - load) / work,
    }
    return judge_number(answer, load / work, 0.02, mistakes, "Decoding is now most of a request's work.")


def _best_draft(acceptance: float, cost: float, free: float) -> int:
    def speedup(drafts: int) -> float:
        return sum(acceptance**n for n in range(drafts + 1)) / (max(1, (drafts + 1) / free) + drafts * cost)

    return max(range(MOST_DRAFTS + 1), key=speedup)


def best_draft(answer: StudentAnswer) -> Verdict:
    """The number of draft tokens that is fastest."""
    cases = [
        ({"acceptance": 0.6, "cost": 0.1, "free": 100}, "A draft token counts only if those before it did."),
        ({"acceptance": 0.9, "cost": 0.02, "free": 4}, "The step checks the drafts and one token more."),
        ({"acceptance": 0.7, "cost": 0.05, "free": 1}, "With no arithmetic to spare, it may be best to draft none."),
        ({"acceptance": 0.99, "cost": 0.0, "free": 2.9}, "Beyond `free` tokens, the time is their number over `free`."),
        ({"acceptance": 1.0, "cost": 0.2, "free": 100}, "Every draft is accepted, so take as many as are allowed."),
    ]
    return judge_function(answer, _best_draft, cases, "As the batch grows, an engine should draft fewer.")


def _hits(prompts: Sequence[Sequence[int]], capacity: int) -> list[int]:
    cache: dict[tuple[int, ...], None] = {}
    found = []
    for prompt in prompts:
        prefixes = [tuple(prompt[: n + 1]) for n in range(len(prompt))]
        found.append(sum(prefix in cache for prefix in prefixes))
        for prefix in reversed(prefixes):
            cache.pop(prefix, None)
            cache[prefix] = None
        cache = dict.fromkeys(list(cache)[-capacity:])
    return found


def block_cache(answer: StudentAnswer) -> Verdict:
    """A prefix cache of blocks, which evicts the one that was used longest ago."""
    listed: list[tuple[str, list[list[int]], int, str]] = [
        ("with room for all", [[1, 2, 3], [1, 2, 4], [1, 2, 3]], 9, "A hit is a block that an earlier prompt left."),
        (
            "with one block after two others",
            [[1, 5], [2, 5], [9, 1, 5], [5, 1]],
            20,
            "A block matches only if all before it do.",
        ),
        ("with room for two", [[1], [2], [1], [3], [1], [2]], 2, "A hit makes a block the most recently used."),
        ("when a prompt must go in part", [[1, 2, 3], [7], [1, 2]], 3, "Evict a prompt's last block first."),
        ("with agents that take turns", [[n, 8, 9] for n in (1, 2, 3) * 2], 7, "Each evicts the one that is next."),
    ]
    cases = [MarkedCase(name, (prompts, room), _hits(prompts, room), hint) for name, prompts, room, hint in listed]
    return judge_cases(answer, cases, "The last case is thrashing: room for seven blocks in nine finds only a third.")


def _times(requests: Sequence[tuple[float, int, int]], chunk: int, slots: int) -> list[list[float]]:
    unread = [prompt for _, prompt, _ in requests]
    unmade = [output for _, _, output in requests]
    times = [[0.0, 0.0] for _ in requests]
    now = 0.0
    while left := [n for n, tokens in enumerate(unmade) if tokens]:
        now = max(now, requests[left[0]][0])
        batch = [n for n in left if requests[n][0] <= now][:slots]
        decoding = [n for n in batch if not unread[n]]
        budget = chunk
        for n in batch:
            budget -= (tokens := min(unread[n], budget))
            unread[n] -= tokens
        now += STEP_FIXED + len(decoding) + (chunk - budget) / PROMPT_TOKENS_A_MS
        for n in (n for n in batch if not unread[n]):
            unmade[n] -= 1
            times[n] = [times[n][0] if n in decoding else now, now]
    return times


def _timeline(cases: Sequence[MarkedCase], results: Sequence[Array]) -> Timeline:
    lanes = {
        f"Request {n}": [
            (float(arrival), float(first), "Until the first token"),
            (float(first), float(end), "Decoding"),
        ]
        for n, ((arrival, _, _), (first, end)) in enumerate(zip(cases[-1].arguments[0], results[-1], strict=True), 1)
    }
    return Timeline(Axis("Time (ms), by your function"), lanes, {"Until the first token": "orange", "Decoding": "blue"})


def batching(answer: StudentAnswer) -> Verdict:
    """Continuous batching with chunked prefill."""
    listed: list[tuple[str, list[tuple[float, int, int]], int, int, str]] = [
        ("with one request", [(0, 100, 3)], 500, 4, "The step that ends a prompt gives the first token too."),
        ("after an idle time", [(0, 100, 1), (90, 100, 2)], 500, 4, "An idle replica starts when a request arrives."),
        ("with a long prompt", [(0, 1200, 2)], 500, 4, "A step takes only a chunk of prompt tokens."),
        ("with a newcomer", [(0, 100, 6), (25, 200, 2)], 500, 4, "It joins the first step that starts after it came."),
        ("with two prompts", [(0, 700, 2), (0, 400, 2)], 500, 4, "The chunk is for all the prompts together."),
        ("with a full batch", [(0, 100, 5), (0, 100, 2), (0, 100, 2)], 500, 2, "A slot is free once its request ends."),
        ("under load", [(17 * n, 150 + 370 * (n % 3), 3 + n % 4) for n in range(8)], 400, 3, "Keep their order."),
    ]
    cases = [MarkedCase(name, tuple(given), _times(*given), hint) for name, *given, hint in listed]  # type: ignore[arg-type]
    return judge_cases(answer, cases, "That is the core of a serving engine's scheduler.", picture=_timeline)


def scheduler(answer: StudentAnswer) -> Verdict:
    """Settings that keep nearly all of some mixed traffic on target."""
    service = llama().replace(**as_settings(answer, ("chunk", "max_batch")))
    report = serve(service, MIXED.traffic(600, rate=4))
    late = (report.ttft > TIGHTER.ttft).mean()
    slow = (report.tpot > TIGHTER.tpot).mean()
    worse = "for their first token" if late > slow else "per token"
    met = report.attainment(TIGHTER)
    message = f"{met:.1%} are on target." + f" Most of the others take too long {worse}." * (met < SHARE)
    return Verdict(met >= SHARE, message, percentile_chart({"": report}, "ttft" if late > slow else "tpot"))


def both_at_once(answer: StudentAnswer) -> Verdict:
    """Output tokens a second at the speed that a vendor quotes."""
    most = 1 / (PREFILL_TIME + OUTPUT * TIME_PER_TOKEN)
    right = (1 - FIXED_TIME / CLAIMED) * most
    mistakes = {
        "That is requests a second. Give output tokens.": right,
        "That is the limit at which the time per token grows without limit.": most * OUTPUT,
        "That leaves out the prefill.": (1 - FIXED_TIME / CLAIMED) / TIME_PER_TOKEN,
        "That is one user's speed.": 1 / CLAIMED,
    }
    return judge_number(answer, right * OUTPUT, 0.02, mistakes, "Both figures are true, and never at the same time.")


CHECKERS: dict[str, Callable[[StudentAnswer], Verdict]] = {
    "requests-in-service": in_flight,
    "prefix-cache-rate": with_a_cache,
    "throughput-at-latency": both_at_once,
    "tighter-slo": scheduler,
    "best-draft-length": best_draft,
    "block-cache": block_cache,
    "batching-scheduler": batching,
}
