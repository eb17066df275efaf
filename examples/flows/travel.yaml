description: A supervisor hands three parts of a trip to workers, in parallel, and joins them.

agents:
  transport:
    description: Plans how to get there and around.
    role: You plan transport. Give the best two options, with times and rough prices.
    tools: [web_search, fetch_url]
  lodging:
    description: Chooses where to stay.
    role: You choose lodging. Give one area and two kinds of place, with rough prices.
    tools: [web_search, fetch_url]
    backend: langgraph
  sights:
    description: Picks what to see and eat.
    role: You pick sights and food, grouped by day so that little time goes on travel.
    tools: [web_search, fetch_url]
    backend: pydanticai

steps:
  trip:
    role: You turn a wish for a trip into facts. Where it is silent, choose what is usual.
    tools: []
    prompt: "{{ input }}"
    schema:
      type: object
      properties:
        origin: {type: string}
        destination: {type: string}
        days: {type: integer, minimum: 1}
        interests: {type: array, items: {type: string}}
      required: [origin, destination, days, interests]

  plan:
    needs: [trip]
    role: >
      You lead a travel desk. Delegate transport, lodging and sights in one call,
      then join the answers into one plan, day by day.
    team: [transport, lodging, sights]
    tools: []
    prompt: >
      Plan {{ trip.days }} days in {{ trip.destination }}, from {{ trip.origin }},
      for someone who likes {{ trip.interests | join(", ") }}.

output: plan
