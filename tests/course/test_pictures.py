from xml.etree import ElementTree

import pytest

from maialab import InputError
from maialab.course import Axis, Bars
from maialab.planning import Blueprint
from maialab.views import diagrams, show
from maialab.views.stepper import stepper


def test_a_label_stays_text_in_a_vector_image():
    hostile = "</text><script>alert('x')</script> & $a$"
    diagram = diagrams.Diagram(10)
    diagram.box(0, 0, 50, 10, "blue", text=hostile)
    assert [text.text for text in ElementTree.fromstring(diagram.svg()).iter("text")] == [hostile]


def test_links_lie_under_boxes_and_labels_over_them():
    diagram = diagrams.Diagram(10)
    diagram.text(5, 5, "over")
    diagram.box(1, 2, 3, 4, "blue")
    diagram.link((0, 0), (9, 9), "grey", 1)
    _, link, box, label = ElementTree.fromstring(diagram.svg())
    assert (link.get("d"), box.get("d"), label.text) == ("M0 0 90 90", "M10 20h30v40h-30z", "over")


def test_the_toy_step_takes_the_times_that_it_draws():
    # Six reads of four ticks, and the last multiplication; or the first read, and six multiplications of eight.
    last = diagrams.streaming().frames[-1][0].summary()
    assert all(text in last for text in ("Batch 1: 25 ticks", "Batch 4: 28 ticks", "Batch 8: 52 ticks"))


def test_online_softmax_shrinks_its_sums_only_when_the_maximum_rises():
    _, shrunk, _, _, last = (diagram.summary() for diagram, _ in diagrams.online_softmax().frames)
    assert "Z = 1.5 × 1/4 = 0.375" in shrunk and "o = 8 × 1/4 = 2" in shrunk
    # Weights of 1, 2, 8, 4, 2 and 4 add up to 21, and the weighted values to 84.
    assert "o / Z = 4;" in last and last.endswith("whole: 4")


@pytest.mark.parametrize("piece", [1, 2, 3])
def test_online_softmax_ends_at_one_output_however_it_is_cut(piece):
    # (1 × 7 + 2 × 0 + 4 × 14) / 7
    assert "o / Z is 9." in diagrams.online_softmax((-1, 0, 1), (7, 0, 14), piece).frames[-1][1]


def test_online_softmax_needs_a_value_for_each_score():
    with pytest.raises(InputError, match="3 scores and 6 values"):
        diagrams.online_softmax((0, 1, 2))


@pytest.mark.parametrize(("sizes", "read", "alone"), [((8, 4, 2), 4 + 8, 36), ((7, 3, 2), 3 + 6 + 7, 28)])
def test_flash_attention_reads_as_far_as_each_blocks_last_token(sizes, read, alone):
    last = diagrams.flash_attention(*sizes).frames[-1][0].summary()
    assert f"read: {read} tokens" in last and f"would read {alone}" in last


def test_sparse_attention_reads_every_indexer_key_and_a_quarter_of_the_entries():
    diagram = diagrams.cache_reads(48)
    assert "48 indexer keys, 12 entries" in diagram.summary()
    hollow = [shape for shape in diagram.shapes if getattr(shape, "fill", None) and shape.fill.strength < 1]
    assert len(hollow) == 2 * 36 + 1  # two sparse rows, and the legend


@pytest.mark.parametrize(("shared", "again"), [(11, 3), (8, 0), (7, 7)])
def test_a_state_restarts_from_the_last_snapshot_before_the_prompts_part(shared, again):
    labels = diagrams.prefix_states(shared=shared, interval=8).summary()
    assert f"{shared} reused" in labels and labels.endswith(f"prefilled again: {again}")


@pytest.mark.parametrize(
    ("op", "algorithm", "ranks", "rounds", "sent"),
    [
        ("reduce-scatter", "ring", 4, 3, "3/4"),
        ("all-gather", "ring", 4, 3, "3/4"),
        ("all-reduce", "ring", 3, 4, "4/3"),
        ("all-reduce", "direct", 4, 2, "3/2"),
        ("all-reduce", "halving", 4, 4, "3/2"),
        ("all-reduce", "one-shot", 4, 1, "3"),
        ("all-to-all", "direct", 4, 1, "3/4"),
    ],
)
def test_collective_steps_count_the_textbook_rounds_and_bytes(op, algorithm, ranks, rounds, sent):
    frames = diagrams.collective_steps(op, algorithm, ranks).frames
    assert len(frames) == rounds + 1
    assert f"Rounds: {rounds}; Sent by each rank: {sent} V" in frames[-1][0].summary()


@pytest.mark.parametrize("ranks", [2, 3, 4])
@pytest.mark.parametrize("algorithm", ["ring", "direct"])
@pytest.mark.parametrize(
    ("op", "copies"), [("all-reduce", 2), ("reduce-scatter", 1), ("all-gather", 1), ("broadcast", 1), ("all-to-all", 1)]
)
def test_collective_steps_end_with_every_term_in_place(op, copies, algorithm, ranks):
    goal = diagrams.collective_steps(op, algorithm, ranks).frames[0][0]
    terms = [s for s in goal.shapes if len(getattr(s, "text", "")) == 2 and s.at[1] > 30]
    assert len(terms) == ranks * ranks**copies


def test_expert_exchange_sends_a_token_once_to_a_chip():
    # Of 16 choices, four are at home, and one shares a chip with the token's other.
    assert "11 copies" in diagrams.expert_exchange().frames[1][0].summary()


def test_chunked_pipeline_shrinks_the_bubble():
    labels = diagrams.chunked_pipeline(stages=2, chunks=4).summary()
    assert "whole: each stage is idle 50%" in labels and "chunks: each stage is idle 20%" in labels


@pytest.mark.parametrize("size", [2, 6])
def test_ring_attention_and_incast_follow_their_sizes(size):
    ring = diagrams.ring_attention(size).frames
    assert len(ring) == size and f"{size**2} of {size**2}" in ring[-1][0].summary()
    stalled = ["stalled" in diagram.summary() for diagram, _ in diagrams.incast_queue(size).frames]
    assert stalled == [False, False, False, True, True, False]


def test_hashing_leaves_links_idle_and_spraying_none():
    labels = diagrams.ecmp_and_spraying().summary()
    assert "3 flows; Idle links: 3" in labels and "1 flow; Idle links: 0" in labels


def test_the_fabrics_sketches_fit_a_phone():
    assert diagrams.topologies().width == diagrams.two_microbatches().width == diagrams.NARROW


def test_a_notebooks_buttons_step_through_the_frames_and_stop_at_the_ends():
    controls, picture = stepper(diagrams.phases("a b", "c d")).children
    back, forward, play, _ = controls.children
    back.click()
    assert "Prefill takes all 2 tokens" in picture.value
    for _ in range(5):
        forward.click()
    assert "reads 2 entries of the cache" in picture.value
    play.value = 1
    assert "Prefill takes all 2 tokens" in picture.value


def test_outside_a_notebook_a_picture_is_a_few_lines_of_text(capsys):
    show(Bars(Axis("Time"), ["a"], {"Reading": [3]}), alt="One bar.")
    assert capsys.readouterr().out == "One bar.\nTime for a\nReading: 3\n"


def test_a_blueprints_budgets_show_its_own_rack():
    design = Blueprint(stacks=6).filled()
    svg = diagrams.budgets(design).svg()
    assert f"It buys {design.chips:.0f} chips" in svg and design.chips > Blueprint().chips
    with pytest.raises(InputError, match="one design"):
        diagrams.budgets(Blueprint(stacks=[4, 6]))
