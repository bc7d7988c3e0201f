"""The one form of detection labels. A reader fills it, ``checks`` mends it, and training sees nothing else."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

import msgspec

MAX_COORDINATE = 1_000_000
Coordinate = Annotated[float, msgspec.Meta(ge=-MAX_COORDINATE, le=MAX_COORDINATE)]  # This refuses NaN too.
Id = int | float | str
NO_MASK = msgspec.Raw(b"null")


class Object(msgspec.Struct, gc=False):
    """One object, with COCO's field names. A mask stays JSON text: as Python floats, COCO's would take gigabytes."""

    image_id: Id
    category_id: Id
    bbox: list[Coordinate] | None = None  # x, y, width, height
    segmentation: msgspec.Raw = NO_MASK
    iscrowd: bool | None = False
    area: Any = None
    id: Any = None
    ignore: bool | None = False


class Picture(msgspec.Struct, gc=False):
    """One image. ``file_name`` is relative to its ``Annotations``' folder, and the size is that of its labels."""

    id: Id
    file_name: str
    width: Any = None
    height: Any = None


@dataclass
class Annotations:
    """The labels of some images.

    Attributes:
        source: The label file, or the folder of them.
        label_files: Each picture's own file, by id, in formats that have one.
        names: The class of each category id, in the order in which classes are numbered.
        not_regions: How many points, lines and such the reader passed over, by kind.
        is_layered: Later objects lie on top of earlier ones.
        in_fractions: Coordinates are shares of the image's width and height.
    """

    source: Path
    folder: Path
    pictures: list[Picture] = field(default_factory=list)
    objects: list[Object] = field(default_factory=list)
    names: dict[Id, str] = field(default_factory=dict)
    label_files: dict[Id, str] = field(default_factory=dict)
    not_regions: Counter[str] = field(default_factory=Counter)
    notes: list[str] = field(default_factory=list)
    is_layered: bool = False
    in_fractions: bool = False

    def add_picture(self, path: str, label_file: str | None, width: Any = None, height: Any = None) -> None:
        self.pictures.append(Picture(len(self.pictures) + 1, path, width, height))
        if label_file:
            self.label_files[len(self.pictures)] = label_file

    def add_object(self, name: str, box: list[float] | None = None, mask: Any = None, crowd: bool = False) -> None:
        """Add an object of the class ``name`` to the last picture."""
        self.names.setdefault(name, name)
        self.objects.append(Object(len(self.pictures), name, box, msgspec.Raw(msgspec.json.encode(mask)), crowd))

    def place_of(self, wanted: Object) -> str:
        """The file and the record that an object came from, for a message."""
        index = next(i for i, other in enumerate(self.objects) if other is wanted)
        picture = next(picture for picture in self.pictures if picture.id == wanted.image_id)
        if self.source.suffix.lower() == ".json" and not self.label_files:
            return f"{self.source}: annotations[{index}], of {picture.file_name}"
        number = sum(other.image_id == wanted.image_id for other in self.objects[: index + 1])
        return f"{self.label_files.get(picture.id, self.source)}: object {number} of {Path(picture.file_name).name}"


# For each split, or None where a layout names none, the function that reads its labels.
Sources = dict[str | None, Callable[[], Annotations]]


def box_between(left: float, top: float, right: float, bottom: float) -> list[float]:
    return [left, top, right - left, bottom - top]
