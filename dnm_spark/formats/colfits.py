"""The column-oriented FITS of TOPCAT and STILTS: one row, each of whose cells is a whole column."""

import re

from astropy.io import fits

_CELL = re.compile(r"(\d+)([LBIJKAEDCM])")
_SPECTRAL_AXIS = re.compile("wave|lambda|loglam", re.IGNORECASE)


def to_rows(header: fits.Header, primary: fits.Header) -> tuple[list[int], str]:
    """If this is colfits, make `header` that of the ordinary table with the same rows.

    Returns the bytes that each column takes in such a row, or no widths for any other table;
    and a warning if the file does not say what it is.
    """
    if header["NAXIS2"] != 1 or header["PCOUNT"]:
        return [], ""
    numbers = range(1, header["TFIELDS"] + 1)
    cells = [_CELL.fullmatch(header[f"TFORM{n}"].strip()) for n in numbers]
    shapes = [re.findall(r"\d+", str(header.get(f"TDIM{n}", ""))) for n in numbers]
    if not all(cells) or not all(shapes) or len({shape[-1] for shape in shapes}) != 1:
        return [], ""
    n_rows, forms = int(shapes[0][-1]), [cell.groups() for cell in cells if cell]
    is_declared = primary.get("COLFITS") or "ColFits" in str(header.get("STILCLAS"))
    # One spectrum has the same shape: a row of its wavelengths, fluxes and errors.
    is_spectrum = any(_SPECTRAL_AXIS.search(str(header.get(f"TTYPE{n}"))) for n in numbers)
    if not n_rows or not (is_declared or (n_rows > 1 and len(forms) > 1 and not is_spectrum)):
        return [], ""
    widths = []
    for n, (count, code), shape in zip(numbers, forms, shapes, strict=True):
        header[f"TFORM{n}"] = form = f"{int(count) // n_rows}{code}"
        widths.append(fits.Column("cell", form).dtype.itemsize)
        if len(shape) > 2:
            header[f"TDIM{n}"] = f"({','.join(shape[:-1])})"
        else:
            del header[f"TDIM{n}"]
    header["NAXIS1"], header["NAXIS2"] = sum(widths), n_rows
    doubt = f"has one row of equally long arrays, and is read as colfits, of {n_rows:,} rows."
    return widths, "" if is_declared else doubt
