"""The files beside a model's weights that tell what it is for. They stay with it when it is saved again."""

import json
from pathlib import Path
from typing import Any, NamedTuple, Self

import xxhash

RECORD, CARD, FAMILIAR = "training.json", "README.md", "familiar.safetensors"
SAVED_AGAIN = "It was saved again from Python, so its weights may differ from those that were trained and measured.\n"


def checksum(card: str) -> str:
    """A record holds that of the card that was written from it. A card with another one has been edited."""
    return xxhash.xxh3_64_hexdigest(card.encode())


class Companions(NamedTuple):
    record: dict[str, Any] | None = None
    card: str | None = None
    familiar: bytes | None = None

    @classmethod
    def read(cls, folder: Path) -> Self:
        """A damaged record counts as none: the weights are of use without it, and the commands name the damage."""
        record, card, familiar = (
            file.read_bytes() if (file := folder / name).is_file() else None for name in (RECORD, CARD, FAMILIAR)
        )
        try:
            table = dict(json.loads(record or ""))
        except (ValueError, TypeError):
            table = None
        return cls(table, None if card is None else card.decode(errors="replace"), familiar)

    @property
    def has_edited_card(self) -> bool:
        return self.card is not None and checksum(self.card) != (self.record or {}).get("card_checksum")

    def saved_again(self) -> Self:
        """A model that is saved again is often shared next, so the commands in it lose the user's home folder."""
        home = f"{Path.home()}/" if Path.home().name else "~/"
        card = None if self.card is None else self.card.replace(home, "~/")
        if card is not None and SAVED_AGAIN not in card:
            card += f"\n{SAVED_AGAIN}"
        if self.record is None:
            return self._replace(card=card)
        record = json.loads(json.dumps(self.record).replace(json.dumps(home)[1:-1], "~/")) | {"saved_again": True}
        if card is not None and not self.has_edited_card:
            record["card_checksum"] = checksum(card)
        return self._replace(record=record, card=card)

    def write(self, folder: Path, over: "Companions") -> None:
        """A card that a user has written stays."""
        if self.record is not None:
            (folder / RECORD).write_text(json.dumps(self.record, indent=1) + "\n", encoding="utf-8")
        if self.card is not None and not over.has_edited_card:
            (folder / CARD).write_bytes(self.card.encode())
        if self.familiar is not None:
            (folder / FAMILIAR).write_bytes(self.familiar)
