"""Diagrams of requests over time."""

from maialab.units import show
from maialab.views.diagrams.canvas import Diagram


def closed_loop(step: float, stall: float, users: int = 3, outputs: int = 6) -> Diagram:
    """Some users who each send a new prompt as soon as they have had `outputs` tokens. Each box ends in a token."""
    diagram = Diagram(17 + 7 * users)
    # Whose prompt joins each step, if anyone's does. The users are evenly out of step.
    arrivals = {user * outputs // users: user for user in range(users)}
    joining = [arrivals.get(index % outputs) for index in range(outputs + 2)]
    lengths = [step + stall * (user is not None) for user in joining]
    scale, x = 88 / sum(lengths), 11.0
    for user in range(users):
        diagram.text(10, 10.5 + 7 * user, f"User {user + 1}", "right")
    for index, (newcomer, length) in enumerate(zip(joining, lengths, strict=True)):
        width = scale * length
        diagram.text(x + width / 2, 5.5, show(length, "s", 2), size=8.5)
        for user in range(users):
            color, text = (
                ("blue", "") if newcomer is None else ("green", "prompt") if user == newcomer else ("orange", "slowed")
            )
            diagram.box(x, 8 + 7 * user, width, 5, color, 0.35, text)
        if index == 1:
            start = x
        if index == outputs:
            y = 10 + 7 * users
            diagram.arrow((start, y), (x, y))
            diagram.arrow((x, y), (start, y))
            diagram.text((start + x) / 2, y + 3, "User 1's later tokens: held up once by each other user")
        x += width
    diagram.text(10, 5.5, "Step", "right", size=8.5)
    return diagram
