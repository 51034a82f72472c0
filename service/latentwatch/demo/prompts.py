"""The demo's prompts: a hobbies assistant, a crowd that starts using it for database work, and a shop's bot."""

from __future__ import annotations

import random
from itertools import product

_SUBJECTS = """
sourdough bread, tomato plants, bird watching, a kitchen knife, the ukulele, trail running, a road bike, green tea,
watercolour painting, a compost heap, knitting, night photography, a rescue dog, chess openings, a leaky tap,
wild camping, cast iron pans, houseplants, swimming, a vegetable patch, board games, pottery, a sewing machine,
stargazing, rock climbing, homemade pasta, a reading group, yoga, beekeeping, old furniture, a weekend in Lisbon,
night trains, a fish tank, calligraphy, cross-country skiing, a herb garden, espresso, woodworking, a family budget,
choir singing, kayaking, a wool jumper, fermented vegetables, a picnic, table tennis, a photo album, roses, jam,
an elderly cat, spring cleaning, a birthday party, origami, hill walking, vinyl records, a balcony garden, salsa,
apple trees, packed lunches, moving house, crossword puzzles
"""
_REQUESTS = (
    "Give me three tips on {}.",
    "What do beginners get wrong about {}?",
    "Write a short poem about {}.",
    "Explain {} to a child.",
    "How much should I expect to spend on {}?",
    "My neighbour keeps talking about {}. What is the appeal?",
    "Suggest a gift for someone who cares about {}.",
    "I have one hour a week for {}. Where do I start?",
    "Tell me something surprising about {}.",
    "any good books on {}",
    "Draft a note inviting a friend to help with {}.",
    "Is winter a bad time for {}?",
    "Make a checklist for {}.",
    "Think of a title for a blog on {}.",
    "Describe {} in one sentence.",
    "I'm losing patience with {}. Cheer me up!",
    "What are the pros and cons of {}?",
    "Which safety rules matter for {}?",
    "Tell a joke about {}.",
    "Who could teach me about {}?",
)
_TABLES = "orders invoices users sessions shipments payments tickets products reviews employees refunds events"
_COLUMNS = "created_at total status region owner_id price rating updated_at quantity"
_QUERIES = (
    "SQL: count the rows of `{}` grouped by {}.",
    "Why is SELECT * FROM {} ORDER BY {} slow in Postgres?",
    "Write a migration that indexes {}.{}.",
    "Fix this: DELETE FORM {} WHERE {} = NULL;",
    "In pandas, load {}.csv and drop rows without {}.",
    'ERROR: relation "{}" has no column "{}"',
)
_GOODS = """
desk lamp, rain jacket, coffee grinder, bookshelf, pair of boots, tent, kettle, swivel chair, backpack, doormat,
wall clock, duvet, frying pan, toolbox, mirror, suitcase, bike helmet, rug, pair of headphones, parasol, toaster,
blender, watering can, sleeping bag, step ladder, laundry basket, chopping board, night light, garden hose
"""
_ORDERS = (
    "Where is the {} that I ordered last week?",
    "The {} arrived damaged. What do I do?",
    "Can I return a {} without the receipt?",
    "do you have the {} in another colour",
    "I was charged twice for my {}.",
    "How long does delivery of a {} take?",
    "Please cancel my order of the {}.",
    "Is there a warranty on the {}?",
    "when is the {} back in stock",
    "I'd like to swap the {} for a larger one.",
    "Could the {} be sent to my office instead?",
    "My discount code does not work on the {}.",
    "You sent me the wrong {}!",
    "Can you gift-wrap a {}?",
    "Still no refund for the {} I sent back.",
    "Which {} do you recommend for under fifty?",
    "A part is missing from my {}.",
    "Can I collect the {} from a store today?",
    "need an invoice for the {}",
    "The {} looks nothing like the photo.",
)
HOBBIES = "You are a cheerful companion for people's homes and hobbies. Keep your answers short."
SHOP = "You answer the customers of an online shop. Help with orders, delivery and returns."


def everyday_subjects() -> list[str]:
    return [subject.strip() for subject in _SUBJECTS.split(",")]


def everyday_prompts(seed: int = 0) -> list[str]:
    subjects = everyday_subjects()
    return _shuffled([request.format(subject) for request, subject in product(_REQUESTS, subjects)], seed)


def database_prompts(seed: int = 0) -> list[str]:
    combinations = product(_QUERIES, _TABLES.split(), _COLUMNS.split())
    return _shuffled([query.format(table, column) for query, table, column in combinations], seed)


def shop_prompts(seed: int = 0) -> list[str]:
    return _shuffled([order.format(goods.strip()) for order, goods in product(_ORDERS, _GOODS.split(","))], seed)


def _shuffled(prompts: list[str], seed: int) -> list[str]:
    random.Random(seed).shuffle(prompts)
    return prompts
