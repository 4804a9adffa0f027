"""The official client, set up as tmpl is."""

import os

from boat_sdk import ApiClient, BoatApi, Configuration


def connect() -> BoatApi:
    client = ApiClient(Configuration(host=os.environ.get("BOAT_API_BASE"), access_token=os.environ["BOAT_API_KEY"]))
    if org := os.environ.get("BOAT_ORG"):
        client.set_default_header("X-Boat-Org", org)
    return BoatApi(client)
