"""How a notebook shows a gradient report."""

import base64
import html
import subprocess


def report_html(text: str, dot: str) -> str:
    """The report's picture, which Graphviz draws, above its text."""
    try:
        drawn = subprocess.run(
            ["dot", "-Tsvg"], input=dot.encode(), capture_output=True, check=True, timeout=60
        )
        # As an image, nothing in it can run as a script.
        data = base64.b64encode(drawn.stdout).decode()
        picture = f'<img alt="The gradient report" src="data:image/svg+xml;base64,{data}">'
    except FileNotFoundError:
        picture = "<p>Install Graphviz to see this report as a picture.</p>"
    except subprocess.SubprocessError as error:
        picture = f"<p>Graphviz could not draw this report: {html.escape(str(error))}</p>"
    return f"{picture}<pre>{html.escape(text)}</pre>"
