"""An image as a feature. It gives no inputs: a router that reads images gets its pixels."""

from dataclasses import dataclass
from typing import Self

from sweeper.features import keys
from sweeper.features.feature import Feature, FitOptions
from sweeper.table import images
from sweeper.table.cells import Column, is_image
from trainers.arrays import Array


@dataclass(frozen=True)
class Image(Feature):
    kind = "image"
    is_whole_input = True
    reading: images.Reading

    @classmethod
    def recognises(cls, column: Column) -> bool:
        return is_image(column.values.type)

    @classmethod
    def fit(cls, name: str, training: Column, options: FitOptions) -> Self:
        return cls(name, images.learn_reading(*images.encoded_images(training)))

    @classmethod
    def compared(cls, column: Column) -> list[bytes]:
        return column.images()

    def hashes(self, column: Column) -> Array:
        return keys.of_values(image.tobytes() for image in self.pixels(column))

    def pixels(self, column: Column) -> Array:
        """uint8 [rows, height, width, channels]"""
        return images.decode(*images.encoded_images(column), self.reading)
