"""Images and PDFs, made on the spot."""

import io

from PIL import Image


def image(kind="PNG", size=(40, 30), colour="red", mode="RGB", **options):
    Image.new(mode, size, colour).save(out := io.BytesIO(), kind, **options)
    return out.getvalue()


def pdf(*pages, drawn=()):
    """A page for each text. Those whose numbers are in `drawn` also have a chart."""
    kids = " ".join(f"{4 + 2 * at} 0 R" for at in range(len(pages)))
    objects = [
        "<< /Type /Catalog /Pages 2 0 R >>",
        f"<< /Type /Pages /Kids [{kids}] /Count {len(pages)} /MediaBox [0 0 612 792] >>",
        "<< /Type /Font /Subtype /Type1 /BaseFont /Helvetica >>",
    ]
    for at, text in enumerate(pages):
        bars = "".join(f"{x} 100 40 {x} re f " for x in (100, 200, 300) if at + 1 in drawn)
        lines = "".join(f"({each}) ' " for each in text.splitlines())
        content = f"{bars}BT /F 11 Tf 13 TL 72 740 Td {lines}ET"
        objects.append(
            f"<< /Type /Page /Parent 2 0 R /Resources << /Font << /F 3 0 R >> >> /Contents {5 + 2 * at} 0 R >>"
        )
        objects.append(f"<< /Length {len(content)} >>\nstream\n{content}\nendstream")
    body = "".join(f"{number} 0 obj\n{each}\nendobj\n" for number, each in enumerate(objects, 1))
    return f"%PDF-1.4\n{body}trailer\n<< /Root 1 0 R >>\n%%EOF\n".encode()
