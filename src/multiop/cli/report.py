"""`multiop report`: write a page of HTML on a surrogate."""

from pathlib import Path
from typing import Annotated

import multiop
from multiop.cli import common
from multiop.cli.common import AsJson, DataFiles, ModelFile
from multiop.cli.meshes import with_table
from multiop.surrogate.evaluation.headline import both_errors


def report(
    model: ModelFile,
    data: DataFiles,
    save: Annotated[Path, common.destination("The .html file to write.")],
    as_json: AsJson = False,
    table: common.RunTable = None,
) -> None:
    """Write one page on a surrogate's errors, worst cases and training."""
    common.check_is_no_source(save, [model, *data])
    surrogate = multiop.load(model)
    result = multiop.report(surrogate, with_table(surrogate, data, table), save, progress=True)
    if as_json:
        common.show_json({"path": str(save), **result})
    else:
        common.show(f"Wrote {save}. The mean error is {both_errors(result['relative_l2'], result['variation_error'])}.")
