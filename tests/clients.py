"""The `openai` and `anthropic` packages against `runner serve`, unchanged. Usage: clients.py RUNNER."""

import array
import json
import math
import subprocess
import sys
import threading
import unittest
from pathlib import Path
from typing import Literal

import anthropic
import openai
import pydantic

LISTED = (Path(__file__).parent.parent / "models.txt").read_text().splitlines()
MODEL, EMBEDDER = (
    "@".join(next(line for line in LISTED if name in line).split()[:2]) for name in ("SmolLM2-135M", "all-MiniLM")
)
QUESTION = [{"role": "user", "content": "What is the capital of France?"}]
RUNNER = sys.argv.pop(1)


class Place(pydantic.BaseModel):
    city: Literal["Paris", "Rome"]


class Answer(pydantic.BaseModel):
    place: Place
    is_capital: bool


FUNCTION = {"name": "look_up", "description": "Finds a city.", "parameters": Place.model_json_schema()}
RESULT = "Paris is the capital."


class Served(unittest.TestCase):
    flags: tuple[str, ...]

    @classmethod
    def setUpClass(cls):
        command = [RUNNER, "serve", *cls.flags, "--alias", "base", "--port", "0", "--api-key", "key"]
        server = cls.enterClassContext(subprocess.Popen(command, stderr=subprocess.PIPE, text=True))
        cls.addClassCleanup(server.terminate)
        address = next(line for line in server.stderr if line.startswith("listening on")).split()[-1]
        log_reader = threading.Thread(target=server.stderr.read)
        log_reader.start()
        cls.addClassCleanup(lambda: (server.terminate(), log_reader.join()))
        cls.client = openai.OpenAI(base_url=f"{address}/v1", api_key="key", max_retries=0)
        cls.addClassCleanup(cls.client.close)
        cls.anthropic = anthropic.Anthropic(base_url=address, api_key="key", max_retries=0)
        cls.addClassCleanup(cls.anthropic.close)


class Embeddings(Served):
    flags = ("-hf", EMBEDDER)

    def test_base64_floats_and_fewer_dimensions(self):
        texts = ["A cat sleeps.", "The kitten is napping.", "Interest rates rose."]
        reply = self.client.embeddings.create(model="base", input=texts)
        type(reply).model_validate(reply.to_dict())
        cat, kitten, rates = (item.embedding for item in reply.data)
        self.assertGreater(math.dist(cat, rates), math.dist(cat, kitten) + 0.2)
        floats = self.client.embeddings.create(model="base", input=texts[0], encoding_format="float")
        self.assertEqual(array.array("f", floats.data[0].embedding).tolist(), cat)
        short = self.client.embeddings.create(model="base", input=texts, dimensions=64).data[2].embedding
        self.assertEqual((len(short), round(math.hypot(*short), 5)), (64, 1))
        self.assertRaises(openai.BadRequestError, self.client.embeddings.create, model="base", input="word " * 300)


class Client(Served):
    flags = ("-hf", MODEL, "-n", "60")

    def chat(self, **options):
        return self.client.chat.completions.create(**{"model": "base", "messages": QUESTION, "seed": 1} | options)

    def test_a_stream_adds_up_to_the_whole(self):
        options = dict(n=2, max_completion_tokens=10, logprobs=True, top_logprobs=3)
        whole = self.chat(**options)
        type(whole).model_validate(whole.to_dict())
        texts, logprobs = ["", ""], [[], []]
        for chunk in self.chat(stream=True, stream_options={"include_usage": True}, **options):
            type(chunk).model_validate(chunk.to_dict())
            for choice in chunk.choices:
                texts[choice.index] += choice.delta.content or ""
                logprobs[choice.index] += choice.logprobs.content if choice.logprobs else []
        self.assertEqual(texts, [choice.message.content for choice in whole.choices])
        self.assertEqual(logprobs, [choice.logprobs.content for choice in whole.choices])
        self.assertEqual(len(logprobs[0][0].top_logprobs), 3)
        self.assertEqual(chunk.usage.total_tokens, whole.usage.total_tokens)
        self.assertGreater(chunk.usage.prompt_tokens_details.cached_tokens, 0)

    def test_a_plain_completion(self):
        prompt = "The capital of France is"
        options = dict(max_tokens=1, temperature=0, logprobs=2, echo=True)
        reply = self.client.completions.create(model="base", prompt=prompt, **options)
        self.assertEqual("".join(reply.choices[0].logprobs.tokens), f"{prompt} Paris")

    def test_parse_with_pydantic(self):
        reply = self.client.chat.completions.parse(model="base", messages=QUESTION, response_format=Answer, seed=1)
        self.assertIsInstance(reply.choices[0].message.parsed, Answer)

    def test_a_round_of_tool_calls(self):
        tools = [openai.pydantic_function_tool(Answer, name="look_up")]
        asked = dict(model="base", messages=QUESTION, tools=tools, tool_choice="required", temperature=0)
        asked |= dict(parallel_tool_calls=False)
        with self.client.chat.completions.stream(**asked) as stream:
            streamed = stream.get_final_completion().choices[0].message.tool_calls[0]
        message = self.chat(**asked).choices[0].message
        (call,) = message.tool_calls
        self.assertEqual(Answer(**json.loads(call.function.arguments)), streamed.function.parsed_arguments)
        result = {"role": "tool", "tool_call_id": call.id, "content": "Paris is the capital."}
        last = self.chat(messages=[*QUESTION, message, result], tools=tools, tool_choice="none", max_tokens=12)
        self.assertTrue(last.choices[0].message.content)

    def loop_of_chat(self):
        """The arguments of the call and the last answer, which the other APIs must give too."""
        options = dict(tools=[{"type": "function", "function": FUNCTION}], temperature=0)
        named = {"type": "function", "function": {"name": "look_up"}}
        message = self.chat(tool_choice=named, **options).choices[0].message
        (call,) = message.tool_calls
        result = {"role": "tool", "tool_call_id": call.id, "content": RESULT}
        last = self.chat(messages=[*QUESTION, message, result], tool_choice="none", **options)
        self.assertTrue(last.choices[0].message.content)
        return json.loads(call.function.arguments), last.choices[0].message.content

    def test_a_tool_loop_of_responses(self):
        def whole(**options):
            response = self.client.responses.create(**options)
            type(response).model_validate(response.to_dict())
            return response

        def streamed(**options):
            with self.client.responses.stream(**options) as stream:
                events = list(stream)
            text = "".join(event.delta for event in events if event.type == "response.output_text.delta")
            self.assertEqual(text, events[-1].response.output_text)
            return events[-1].response

        options = dict(model="base", tools=[{"type": "function", "strict": None} | FUNCTION], temperature=0)
        for ask in [whole, streamed]:
            first = ask(input=QUESTION, tool_choice={"type": "function", "name": "look_up"}, **options)
            (call,) = first.output
            result = {"type": "function_call_output", "call_id": call.call_id, "output": RESULT}
            last = ask(input=[*QUESTION, *first.output, result], tool_choice="none", **options)
            self.assertEqual((json.loads(call.arguments), last.output_text), self.loop_of_chat())
        parsed = self.client.responses.parse(model="base", input=QUESTION, text_format=Answer, temperature=0)
        self.assertIsInstance(parsed.output_parsed, Answer)

    def test_a_tool_loop_of_messages(self):
        def whole(**options):
            message = self.anthropic.messages.create(**options)
            type(message).model_validate(message.to_dict())
            return message

        def streamed(**options):
            with self.anthropic.messages.stream(**options) as stream:
                return stream.get_final_message()

        tool = {"name": "look_up", "description": FUNCTION["description"], "input_schema": FUNCTION["parameters"]}
        options = dict(model="base", tools=[tool], max_tokens=60, extra_body={"temperature": 0})
        for ask in [whole, streamed]:
            first = ask(messages=QUESTION, tool_choice={"type": "tool", "name": "look_up"}, **options)
            (call,) = first.content
            result = {"role": "user", "content": [{"type": "tool_result", "tool_use_id": call.id, "content": RESULT}]}
            turns = [*QUESTION, {"role": "assistant", "content": first.content}, result]
            last = ask(messages=turns, tool_choice={"type": "none"}, **options)
            self.assertEqual((call.input, last.content[0].text), self.loop_of_chat())
            self.assertEqual(first.stop_reason, "tool_use")
        counted = self.anthropic.messages.count_tokens(model="base", messages=turns, tools=[tool])
        self.assertEqual(counted.input_tokens, last.usage.input_tokens)
        self.assertRaises(anthropic.NotFoundError, whole, model="absent", messages=QUESTION, max_tokens=1)

    def test_models_and_errors(self):
        self.assertEqual([model.id for model in self.client.models.list()], ["base"])
        self.assertRaises(openai.NotFoundError, self.chat, model="absent")
        self.assertRaises(openai.BadRequestError, self.chat, top_p=7, stream=True)
        self.assertRaises(openai.AuthenticationError, self.client.with_options(api_key="wrong").models.list)


if __name__ == "__main__":
    unittest.main()
