"""One rank of a job that ``launch.launch`` started. The job's folder is the one argument."""

import os
import pickle
import sys
from pathlib import Path

import torch.distributed
from mmengine.utils import import_modules_from_strings
from torch.distributed.elastic.multiprocessing.errors.error_handler import ErrorHandler

from ..errors import InputError
from ..results.json_files import write_json
from ..system import set_up_process
from .execute import run_here
from .launch import die_with_parent


def main(folder: Path) -> int:
    die_with_parent()
    set_up_process()
    settings, filename, training, device = pickle.loads((folder / "job").read_bytes())
    try:
        import_modules_from_strings(**settings.get("custom_imports", {"imports": None}))
        metrics = run_here(settings, filename, training, device)
    except InputError as error:
        (folder / f"input-error-{os.environ['RANK']}").write_text(str(error), encoding="utf-8", errors="replace")
        return 1
    except KeyboardInterrupt:
        return 130
    except Exception as error:  # The launcher prints the first rank's traceback, not one for each.
        ErrorHandler().record_exception(error)
        return 1
    if os.environ["LOCAL_RANK"] == "0":
        write_json(folder / "metrics", metrics)
    torch.distributed.destroy_process_group()
    return 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
