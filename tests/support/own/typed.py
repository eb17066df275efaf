from pydantic import BaseModel
from pydantic_ai import Agent, PromptedOutput
from till import pay


class Answer(BaseModel):
    said: str


agent = Agent("openai-responses:m", tools=[pay], output_type=PromptedOutput(Answer))
