description: >
  Prepares for a job interview. The input holds a CV, a job description and, if you like, your
  answers to earlier questions; or it names the files in the workspace that do.

steps:
  cv:
    tools: [read_file, glob_files]
    role: You read CVs. List strengths, with evidence, and gaps.
    prompt: "Analyse the CV here: {{ input }}"

  job:
    tools: [read_file, glob_files]
    role: You read job descriptions. List what the employer needs most.
    prompt: "Analyse the job description here: {{ input }}"

  questions:
    needs: [cv, job]
    role: You write interview questions that probe the gaps between a candidate and a job.
    tools: []
    prompt: |
      Write three questions.
      The candidate: {{ cv }}
      The job: {{ job }}
    schema:
      type: object
      properties:
        questions: {type: array, items: {type: string}, minItems: 3}
      required: [questions]
    timeout: 300
    on_failure: usual_questions

  usual_questions:
    role: You know the questions that most interviewers ask.
    tools: []
    prompt: "Give three usual questions for this job: {{ job }}"
    schema:
      type: object
      properties:
        questions: {type: array, items: {type: string}}
      required: [questions]

  assessment:
    tools: [read_file, glob_files]
    needs: [questions]
    role: >
      You assess a candidate's answers. Where there is none, say what a strong answer
      would draw from the CV.
    prompt: |
      {% for question in questions.questions %}{{ loop.index }}. {{ question }}
      {% endfor %}
      The candidate's material: {{ input }}

  report:
    needs: [assessment]
    role: "You write a one-page preparation report: fit, questions, and what to practise."
    tools: []
    prompt: |
      The candidate: {{ cv }}
      The job: {{ job }}
      The questions: {{ questions.questions }}
      The assessment: {{ assessment }}

output: report
