# The examples as tasks, with what the scripted model plays for each step.
#   babi flow examples/flows/travel.yaml --script examples/flows/suite.yaml
#   babi bench examples/flows/suite.yaml
tasks:
  - name: travel
    flow: travel.yaml
    prompt: Two days in Hangzhou from Shanghai. I like tea and walking.
    checks:
      - answer_contains: Hangzhou
    script:
      - when: You turn a wish
        text: '{"origin": "Shanghai", "destination": "Hangzhou", "days": 2, "interests": ["tea", "walking"]}'
      - when: You lead a travel desk
        tool_calls:
          - name: delegate
            arguments:
              tasks:
                - {agent: transport, task: Shanghai to Hangzhou and back within two days.}
                - {agent: lodging, task: One night in Hangzhou for a walker.}
                - {agent: sights, task: Two days of tea and walks in Hangzhou.}
      - {when: You plan transport, text: The fast train from Hongqiao takes about an hour.}
      - {when: You choose lodging, text: Stay in a guest house on the lake's west side.}
      - {when: You pick sights, text: Walk the Su Causeway; then the tea terraces at Longjing.}
      - when: You lead a travel desk
        text: |
          **Day 1.** Take the fast train to Hangzhou, walk the Su Causeway, and stay west of the lake.

          **Day 2.** Walk up to the tea terraces at Longjing, and take an evening train home.

  - name: support
    flow: support.yaml
    prompt: You charged me $480 twice for one order. I want the money back today.
    checks:
      - answer_matches: (?i)colleague|person|team
    script:
      - when: You sort a shop's
        text: '{"topic": "billing", "needs_person": true, "summary": "Charged $480 twice; wants a refund today."}'
      - when: You write handover notes
        text: A double charge of $480, over the refund limit. Check the order, then refund.
      - when: You write to customers
        text: I am sorry about the double charge. A colleague has taken it over and will write to you.

  - name: interview
    flow: interview.yaml
    prompt: >
      CV: four years of Python services, led a database migration.
      Job: senior backend engineer, Python and Kubernetes, mentors two juniors.
      Answer about mentoring: I review code when I am asked to.
    checks:
      - answer_contains: Kubernetes
    script:
      - {when: You read CVs, text: "Strong in Python and migrations. Gaps: Kubernetes, mentoring."}
      - {when: You read job descriptions, text: "Python, Kubernetes and mentoring."}
      # Never enough questions for the schema, so that the fallback step stands in.
      - &too-few {when: You write interview questions, text: '{"questions": ["Why us?"]}'}
      - *too-few
      - *too-few
      - *too-few
      - when: You know the questions
        text: '{"questions": ["Describe a hard migration.", "How do you run Kubernetes?", "How do you mentor?"]}'
      - when: You assess a candidate's
        text: The migration story is strong. The answer on mentoring is passive; Kubernetes has none.
      - when: You write a one-page
        text: |
          **Fit:** good on Python, thin on Kubernetes and mentoring.

          **Practise:** one story of helping a junior unasked, and one small Kubernetes deployment.

  - name: fix
    flow: fix.yaml
    prompt: .
    workspace: leap
    checks:
      - command: python3 -m unittest
      - answer_contains: pass now
    script:
      # The first try forgets the year 2000, so the loop needs a second round.
      - tool_calls:
          - name: edit_file
            arguments: {file_path: leap.py, old_text: "4 == 0", new_text: "4 == 0 and year % 100 != 0"}
      - text: Centuries are no longer leap years.
      - tool_calls:
          - name: edit_file
            arguments: {file_path: leap.py, old_text: "100 != 0", new_text: "100 != 0 or year % 400 == 0"}
      - text: A century is a leap year only if 400 divides it.
