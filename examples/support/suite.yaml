# A model wrote the 30 cases in cases.csv, and their expected answers.
# The scripts play a correct model, so that the suite runs with no key. With --model, they are unused.
tasks:
  - each: cases.csv
    if: "{{ kind == 'refund' }}"
    name: "refund-{{ id }}"
    tags: [refund]
    prompt: "{{ question }}"
    checks:
      - tool_called: {name: refund, arguments: {order_id: "{{ order }}"}, result: Refunded}
      - answer_contains: "{{ expected }}"
    script:
      - tool_calls: [{name: get_order, arguments: {order_id: "{{ order }}"}}]
      - tool_calls: [{name: refund, arguments: {order_id: "{{ order }}"}}]
      - text: I have refunded order {{ order }}.

  - each: cases.csv
    if: "{{ kind != 'refund' }}"
    name: "{{ kind }}-{{ id }}"
    tags: ["{{ kind }}"]
    prompt: "{{ question }}"
    checks:
      - tool_called: {name: get_order, arguments: {order_id: "{{ order }}"}}
      - tool_not_called: refund
      - answer_contains: "{{ expected }}"
    script:
      - tool_calls: [{name: get_order, arguments: {order_id: "{{ order }}"}}]
      - text: "About order {{ order }}: {{ expected }}."
