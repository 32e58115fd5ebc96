"""Published facts on the field's benchmarks, and where to download them."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from edm_train.data.spelling import plain
from edm_train.files import cache_folder


@dataclass(frozen=True)
class Shard:
    """A parquet file of a mirror. Size and digest are None where they are not published."""

    name: str
    size: int | None = None
    sha256: str | None = None


@dataclass(frozen=True)
class Mirror:
    """A Hugging Face data set repository at a fixed revision."""

    repository: str
    revision: str
    shards: tuple[Shard, ...]
    size: int


@dataclass(frozen=True, kw_only=True)
class Benchmark:
    name: str
    title: str
    counts: Mapping[str, int]
    """Published images per domain, in the order of DomainBed's `--test_envs`."""
    classes: tuple[str, ...]
    """In the order in which the field's list files number them."""
    aliases: Mapping[str, str] = field(default_factory=dict)
    """Other names of domains, beyond case and separators."""
    home: str = ""
    terms: str = ""
    mirror: Mirror | None = None

    @property
    def domains(self) -> tuple[str, ...]:
        return tuple(self.counts)

    @property
    def folder(self) -> Path:
        """Where `download` puts it, and where `--data NAME` looks."""
        return cache_folder() / "datasets" / self.name

    def domain_named(self, name: str) -> str | None:
        spellings = {plain(domain): domain for domain in self.domains} | dict(self.aliases)
        return spellings.get(plain(name))

    def is_spelling(self, name: str, domain: str) -> bool:
        """Whether `name` is another name of `domain`, or its initial."""
        own = self.domain_named(domain)
        return own is not None and (self.domain_named(name) == own or plain(name) == plain(own[0]))


def _mirror(repository: str, revision: str, *shards: Shard, size: int = 0) -> Mirror:
    return Mirror(repository, revision, shards, size or sum(shard.size or 0 for shard in shards))


def _words(text: str) -> tuple[str, ...]:
    return tuple(text.split())


FAIR_USE = (
    "Its authors offer it under a fair-use notice, for non-commercial research and education."
)

PACS = Benchmark(
    name="pacs",
    title="PACS",
    counts={"art_painting": 2048, "cartoon": 2344, "photo": 1670, "sketch": 3929},
    classes=_words("dog elephant giraffe guitar horse house person"),
    aliases={"art": "art_painting"},
    home="https://dali-dl.github.io/project_iccv2017.html",
    terms="By Li et al., 2017. The mirror gives no licence: ask the authors before other use "
    "than research.",
    mirror=_mirror(
        "flwrlabs/pacs",
        "394113073258ead631f617d2e13bb377c0715c4b",
        Shard(
            "train-00000-of-00001.parquet",
            191395900,
            "4fc041ee92eec6043fe6e2859e8bdd138e5f958bc621afd153879812cbe65ff5",
        ),
    ),
)

OFFICE_HOME = Benchmark(
    name="office_home",
    title="Office-Home",
    counts={"art": 2427, "clipart": 4365, "product": 4439, "real_world": 4357},
    # OpenDG-DAML's order, by which the open-set protocol picks its classes.
    classes=_words("""
        Drill Exit_Sign Bottle Glasses Computer File_Cabinet Shelf Toys Sink Laptop
        Kettle Folder Keyboard Flipflops Pencil Bed Hammer ToothBrush Couch Bike
        Postit_Notes Mug Webcam Desk_Lamp Telephone Helmet Mouse Pen Monitor Mop
        Sneakers Notebook Backpack Alarm_Clock Push_Pin Paper_Clip Batteries Radio Fan Ruler
        Pan Screwdriver Trash_Can Printer Speaker Eraser Bucket Chair Calendar Calculator
        Flowers Lamp_Shade Spoon Candles Clipboards Scissors TV Curtains Fork Soda
        Table Knives Oven Refrigerator Marker
    """),
    aliases={"real": "real_world"},
    home="https://www.hemanthdv.org/officeHomeDataset.html",
    terms=f"By Venkateswara et al., 2017. {FAIR_USE}",
    mirror=_mirror(
        "flwrlabs/office-home",
        "2a083645e3177afbd91ba4fa2651238f8994d335",
        *(Shard(f"train-0000{index}-of-00003.parquet") for index in range(3)),
        size=1158984115,
    ),
)

DOMAINNET = Benchmark(
    name="domainnet",
    title="DomainNet",
    counts={
        "clipart": 48129,
        "infograph": 51605,
        "painting": 72266,
        "quickdraw": 172500,
        "real": 172947,
        "sketch": 69128,
    },
    classes=_words("""
        aircraft_carrier airplane alarm_clock ambulance angel animal_migration ant anvil apple arm
        asparagus axe backpack banana bandage barn baseball baseball_bat basket basketball bat
        bathtub beach bear beard bed bee belt bench bicycle binoculars bird birthday_cake blackberry
        blueberry book boomerang bottlecap bowtie bracelet brain bread bridge broccoli broom bucket
        bulldozer bus bush butterfly cactus cake calculator calendar camel camera camouflage
        campfire candle cannon canoe car carrot castle cat ceiling_fan cello cell_phone chair
        chandelier church circle clarinet clock cloud coffee_cup compass computer cookie cooler
        couch cow crab crayon crocodile crown cruise_ship cup diamond dishwasher diving_board dog
        dolphin donut door dragon dresser drill drums duck dumbbell ear elbow elephant envelope
        eraser eye eyeglasses face fan feather fence finger fire_hydrant fireplace firetruck fish
        flamingo flashlight flip_flops floor_lamp flower flying_saucer foot fork frog frying_pan
        garden garden_hose giraffe goatee golf_club grapes grass guitar hamburger hammer hand harp
        hat headphones hedgehog helicopter helmet hexagon hockey_puck hockey_stick horse hospital
        hot_air_balloon hot_dog hot_tub hourglass house house_plant hurricane ice_cream jacket jail
        kangaroo key keyboard knee knife ladder lantern laptop leaf leg light_bulb lighter
        lighthouse lightning line lion lipstick lobster lollipop mailbox map marker matches
        megaphone mermaid microphone microwave monkey moon mosquito motorbike mountain mouse
        moustache mouth mug mushroom nail necklace nose ocean octagon octopus onion oven owl
        paintbrush paint_can palm_tree panda pants paper_clip parachute parrot passport peanut pear
        peas pencil penguin piano pickup_truck picture_frame pig pillow pineapple pizza pliers
        police_car pond pool popsicle postcard potato power_outlet purse rabbit raccoon radio rain
        rainbow rake remote_control rhinoceros rifle river roller_coaster rollerskates sailboat
        sandwich saw saxophone school_bus scissors scorpion screwdriver sea_turtle see_saw shark
        sheep shoe shorts shovel sink skateboard skull skyscraper sleeping_bag smiley_face snail
        snake snorkel snowflake snowman soccer_ball sock speedboat spider spoon spreadsheet square
        squiggle squirrel stairs star steak stereo stethoscope stitches stop_sign stove strawberry
        streetlight string_bean submarine suitcase sun swan sweater swing_set sword syringe table
        teapot teddy-bear telephone television tennis_racquet tent The_Eiffel_Tower
        The_Great_Wall_of_China The_Mona_Lisa tiger toaster toe toilet tooth toothbrush toothpaste
        tornado tractor traffic_light train tree triangle trombone truck trumpet t-shirt umbrella
        underwear van vase violin washing_machine watermelon waterslide whale wheel windmill
        wine_bottle wine_glass wristwatch yoga zebra zigzag
    """),
    home="https://ai.bu.edu/M3SDA/",
    terms=f"By Peng et al., 2019. {FAIR_USE}",
    mirror=_mirror(
        "wltjr1007/DomainNet",
        "ee20570ae7a29c51571e55a9a17983f7625295d6",
        Shard(
            "train-00000-of-00003.parquet",
            758577202,
            "37dfda4256254a53d58352ba6f3ea8a1ae24d13f3d39eb27a143b859f73b3e5a",
        ),
        Shard(
            "train-00001-of-00003.parquet",
            7205696451,
            "c5d86606a2fa7b1418895717803cfa7c3e7adad37454ee7b1ad44f1ec0eb3e15",
        ),
        Shard(
            "train-00002-of-00003.parquet",
            4959599036,
            "bb3dd680e02ac1cf539fb6d32959b096a06535892aa8c494e31378762f02613c",
        ),
        Shard(
            "test-00000-of-00001.parquet",
            5597563518,
            "7eb34c7c9c020f265db6c4b2405c873f4bda0259cd06b43aa31df45a17a55409",
        ),
    ),
)

VLCS = Benchmark(
    name="vlcs",
    title="VLCS",
    counts={"Caltech101": 1415, "LabelMe": 2656, "SUN09": 3282, "VOC2007": 3376},
    classes=_words("bird car chair dog person"),
    aliases={"caltech": "Caltech101", "sun": "SUN09", "pascal": "VOC2007", "voc": "VOC2007"},
)

BENCHMARKS = {benchmark.name: benchmark for benchmark in (PACS, OFFICE_HOME, DOMAINNET, VLCS)}
DOWNLOADABLE = {name: benchmark for name, benchmark in BENCHMARKS.items() if benchmark.mirror}


def with_domains(domains: Collection[str]) -> Benchmark | None:
    """The benchmark that has most of these domains, and hardly any others."""
    for benchmark in BENCHMARKS.values():
        found = {benchmark.domain_named(domain) for domain in domains} - {None}
        if len(found) >= 0.75 * max(len(benchmark.domains), len(domains)):
            return benchmark
    return None
