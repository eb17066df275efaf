description: Classifies a customer's message, answers on the right branch, or escalates to a person.

steps:
  triage:
    role: You sort a shop's support messages. Threats, injuries and refunds over $200 need a person.
    tools: []
    prompt: "{{ input }}"
    schema:
      type: object
      properties:
        topic: {enum: [billing, technical, other]}
        needs_person: {type: boolean}
        summary: {type: string}
      required: [topic, needs_person, summary]

  billing:
    needs: [triage]
    when: triage.topic == "billing" and not triage.needs_person
    role: You know the shop's billing. Refunds take five working days.
    tools: []
    prompt: "Say what should be done about this: {{ input }}"

  technical:
    needs: [triage]
    when: triage.topic == "technical" and not triage.needs_person
    role: You troubleshoot the shop's products, in numbered steps.
    tools: []
    prompt: "Say what should be done about this: {{ input }}"

  escalate:
    needs: [triage]
    when: triage.needs_person or triage.topic == "other"
    approval: true
    description: A person must take this case over.
    role: You write handover notes for the colleague who takes over a case.
    tools: []
    prompt: "{{ triage.summary }}"

  reply:
    needs: [billing, technical, escalate]
    role: You write to customers, briefly and kindly, in their language. Promise nothing new.
    tools: []
    prompt: |
      The customer wrote: {{ input }}
      {% if escalate %}A colleague has taken the case over, with this note: {{ escalate }}
      {% else %}Our answer: {{ billing }}{{ technical }}{% endif %}

output: reply
