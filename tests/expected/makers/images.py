"""Writes the case of a language model that takes images, from transformers."""

import numpy as np
from case import Case
from tiny_image_models import inputs_of, picture, user, write_image_model

case = Case("idefics3-images")
small = {"hidden_size": 32, "intermediate_size": 16, "num_hidden_layers": 1}
model, processor = write_image_model("idefics3", case.folder / "model", **small)
case.save_model(model)
image = picture(30, 50)
np.save(case.folder / "image.npy", image)
inputs = inputs_of(processor, [user(image, "Why?")])
prompt = inputs["input_ids"][0]
# The penalty keeps so small a model from repeating one token, whatever the image.
reply = model.generate(**inputs, max_new_tokens=24, do_sample=False, repetition_penalty=8.0)[0, len(prompt) :]
flags = ["--image=image.npy", "--prompt=Why?", "--max-tokens=24", "--precision=fp32"]
flags += ["--repeat-penalty=8", "--penalty-window=512"]
case.check("generate", "model", *flags, result={"prompt_tokens": prompt, "tokens": reply})
