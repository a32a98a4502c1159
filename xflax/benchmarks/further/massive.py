"""MASSIVE: the intent and the slots of requests to a voice assistant, in 52 locales."""

import re

from xflax.benchmarks.published import Published, among, by_split, filled, open_columns
from xflax.data.folder import DataFolder
from xflax.errors import excerpt
from xflax.formats.examples import TaggedSentence
from xflax.formats.table import Sheet
from xflax.tasks.families import FAMILIES
from xflax.tasks.families.slots import INTENT
from xflax.tasks.slot_scorer import OUTSIDE, IntentsAndSlots
from xflax.tasks.task import Task

_LOCALES = """
af-ZA am-ET ar-SA az-AZ bn-BD ca-ES cy-GB da-DK de-DE el-GR en-US es-ES fa-IR fi-FI fr-FR he-IL hi-IN hu-HU hy-AM
id-ID is-IS it-IT ja-JP jv-ID ka-GE km-KH kn-IN ko-KR lv-LV ml-IN mn-MN ms-MY my-MM nb-NO nl-NL pl-PL pt-PT ro-RO
ru-RU sl-SL sq-AL sv-SE sw-KE ta-IN te-IN th-TH tl-PH tr-TR ur-PK vi-VN zh-CN zh-TW
"""
_INTENTS = """
alarm_query alarm_remove alarm_set audio_volume_down audio_volume_mute audio_volume_other audio_volume_up
calendar_query calendar_remove calendar_set cooking_query cooking_recipe datetime_convert datetime_query
email_addcontact email_query email_querycontact email_sendemail general_greet general_joke general_quirky
iot_cleaning iot_coffee iot_hue_lightchange iot_hue_lightdim iot_hue_lightoff iot_hue_lighton iot_hue_lightup
iot_wemo_off iot_wemo_on lists_createoradd lists_query lists_remove music_dislikeness music_likeness music_query
music_settings news_query play_audiobook play_game play_music play_podcasts play_radio qa_currency qa_definition
qa_factoid qa_maths qa_stock recommendation_events recommendation_locations recommendation_movies social_post
social_query takeaway_order takeaway_query transport_query transport_taxi transport_ticket transport_traffic
weather_query
"""
_SLOTS = """
alarm_type app_name artist_name audiobook_author audiobook_name business_name business_type change_amount
coffee_type color_type cooking_type currency_name date definition_word device_type drink_type email_address
email_folder event_name food_type game_name game_type general_frequency house_place ingredient joke_type list_name
meal_type media_type movie_name movie_type music_album music_descriptor music_genre news_topic order_type person
personal_info place_name player_setting playlist_name podcast_descriptor podcast_name radio_name relation song_name
sport_type time time_zone timeofday transport_agency transport_descriptor transport_name transport_type
weather_descriptor
"""
_SLOT_NAMES = frozenset(_SLOTS.split())
# Their words are characters, but for runs of ASCII that have spaces around them.
_UNSPACED = ("ja-JP", "zh-CN", "zh-TW")
_ANNOTATION = re.compile(r"\[(\S+) : ([^][]+)\]")


def _read(folder: DataFolder, split: str, language: str) -> list[TaggedSentence] | None:
    """The authors' file holds all of a locale's splits. Copies may have one for each."""
    if not (path := folder.find(f"{language}.jsonl", f"{language}_{split}.jsonl")):
        return None
    table, columns = open_columns(path, ("id", "locale", "partition", "intent", "annot_utt"))
    key, locale, partition, intent, annotated = columns
    among(table, locale, [language])
    parts = among(table, partition, ("train", "dev", "test"))
    rows = zip(
        table.rows,
        parts,
        filled(table, key),
        among(table, intent, _INTENTS.split()),
        filled(table, annotated),
        strict=True,
    )
    examples = []
    for (place, _), part, name, wanted, text in rows:
        if part == split:
            words, slots = zip(*_with_slots(table, place, text, language), strict=True)
            examples.append(TaggedSentence(name, language, words, (wanted, *slots)))
    return examples or None


def _with_slots(table: Sheet, place: str, annotated: str, language: str) -> list[tuple[str, str]]:
    """(word, slot) of a text such as `wake me at [time : nine am]`."""
    # Text outside, and then in turn a slot, its text and the text after it.
    parts, words = _ANNOTATION.split(annotated), []
    if any("[" in text or "]" in text for text in parts[::3]):
        raise table.error(place, f"{excerpt(annotated)} has a bracket that is not in the form [slot : words].")
    if strangers := set(parts[1::3]) - _SLOT_NAMES:
        raise table.error(place, f"{excerpt(min(strangers))} is not one of MASSIVE's {len(_SLOT_NAMES)} slots.")
    for number, text in enumerate(parts):
        slot = parts[number - 1] if number % 3 == 2 else OUTSIDE
        for chunk in text.split() if number % 3 != 1 else ():
            words += [(word, slot) for word in (chunk if language in _UNSPACED and not chunk.isascii() else [chunk])]
    if not words:
        raise table.error(place, "the utterance has no words.")
    return words


_TASK = Task(
    "massive",
    FAMILIES["slots"],
    tuple(_LOCALES.split()),
    _read,
    IntentsAndSlots(),
    (*(INTENT + name for name in _INTENTS.split()), OUTSIDE, *_SLOTS.split()),
    "en-US",
    archives=("amazon-massive-dataset-*.tar.gz",),
    expected_files="<locale>.jsonl, or amazon-massive-dataset-1.1.tar.gz; see github.com/alexa/massive",
)
BENCHMARK = Published("MASSIVE", [_TASK], counts=by_split(_TASK.name, {"*": (11_514, 2033, 2974)}))
