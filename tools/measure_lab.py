"""Record the readings that chapter 13's lab shows by default. Run it on an idle machine, and then `make refresh`."""

from maialab._support import files
from maialab.course import lab
from tools.measure_formats import toml


def main() -> None:
    """Measure this computer, and write the file."""
    readings = vars(lab.measure())
    runs = readings.pop("runs")
    text = "# Written by `python -m tools.measure_lab`.\n\n" + toml(readings)
    with files.whole_file(lab.RESULTS, force=True) as file:
        file.write((text + "".join("\n[[runs]]\n" + toml(run) for run in runs)).encode())


if __name__ == "__main__":
    main()
