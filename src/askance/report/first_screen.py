"""What the person who decides reads first, on either sensor. `templates/first_screen.html` draws it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Statement:
    #: One sentence that can be read alone.
    claim: str
    #: The counts and the interval behind it.
    detail: str = ""


@dataclass(frozen=True)
class Step:
    text: str
    command: str | None = None


@dataclass(frozen=True)
class FirstScreen:
    """All of it is plain text, which may hold users' names for models, classes and files."""

    #: At most three, the most harmful first.
    findings: list[Statement]
    steps: list[Step]
    #: The ranges over which the detector holds, comparisons, and what could not be judged.
    context: list[str]

    def lines(self) -> list[str]:
        """The same for a terminal."""
        lines = ["Worst findings:"]
        for place, finding in enumerate(self.findings, 1):
            lines += [f"  {place}. {finding.claim}", *([f"     {finding.detail}"] if finding.detail else [])]
        lines += ["", *self.context, *(["", "What to do next:"] if self.steps else [])]
        for step in self.steps:
            lines += [f"  - {step.text}", *([f"      {step.command}"] if step.command else [])]
        return lines
