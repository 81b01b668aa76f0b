"""`tilery build`."""

from argparse import Namespace

from tilery.build.outputs import Folder
from tilery.build.project import read_project
from tilery.cli.streams import warn


def run(options: Namespace) -> int:
    project = read_project(options.file)
    folder = Folder(options.output, project)
    if not folder.is_up_to_date():
        from tilery.build.products import make

        files, warnings = make(project, options.jobs)
        folder.write(files)
        warn(*warnings)
    return 0
