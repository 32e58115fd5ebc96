"""From a path in a list file to the image that it means."""

import unicodedata
from collections import Counter, defaultdict
from functools import cache

from edm_train.data.decode import is_image_name
from edm_train.data.spelling import plain, printable
from edm_train.data.trees import Listing, join


class Locator:
    """Finds a listed image, though its list was written for another root or spelling."""

    def __init__(self, listing: Listing) -> None:
        self._files = listing.files
        self._by_ending: dict[tuple[str, ...], list[str]] = defaultdict(list)
        for folder, names in listing.files.items():
            parts = _plain_parts(folder)
            for start in range(len(parts) + 1) if any(map(is_image_name, names)) else ():
                self._by_ending[parts[start:]].append(folder)
        self._images = cache(self._images_in)

    def __call__(self, listed: str, domain: str) -> str | None:
        folder, _, name = listed.replace("\\", "/").rpartition("/")
        images = self._images(folder, domain)
        return images.get(name) or images.get(_stem(name))

    def _images_in(self, listed_folder: str, domain: str) -> dict[str, str]:
        """Paths by file name, and by stem for copies that were converted to another format."""
        parts = _plain_parts(listed_folder)
        endings = (parts[start:] for start in range(len(parts) or 1))
        folders = next(filter(None, map(self._by_ending.get, endings)), [])
        own = [folder for folder in folders if plain(domain) in _plain_parts(folder)]
        folders = own or folders
        if len(folders) != 1:
            return {}
        paths = {n: join(folders[0], n) for n in self._files[folders[0]] if is_image_name(n)}
        stems = Counter(map(_stem, paths))
        return {
            _stem(name): path for name, path in paths.items() if stems[_stem(name)] == 1
        } | paths


def _plain_parts(folder: str) -> tuple[str, ...]:
    return tuple(plain(part) for part in folder.split("/") if part not in ("", "."))


def _stem(name: str) -> str:
    return unicodedata.normalize("NFC", printable(name).rpartition(".")[0])
