"""Small metric networks with random weights, saved in the formats of the real ones."""

import torch
import transformers

from longpaint.metrics.i3d import STAGES


def save_clip(directory):
    torch.manual_seed(3)
    letters = "abcdefghijklmnopqrstuvwxyz"
    tokens = [*letters, *(f"{letter}</w>" for letter in letters), "<|startoftext|>", "<|endoftext|>"]
    tokenizer = transformers.CLIPTokenizer({token: index for index, token in enumerate(tokens)}, [])
    layer_sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = transformers.CLIPConfig(
        text_config={**layer_sizes, "vocab_size": len(tokens), "bos_token_id": 52, "eos_token_id": 53},
        vision_config={**layer_sizes, "image_size": 32, "patch_size": 16},
        projection_dim=8,
    )
    model = transformers.CLIPModel(config).eval()
    with torch.no_grad():  # so that the cosine is positive
        model.text_projection.weight.copy_(model.visual_projection.weight)
        model.text_model.final_layer_norm.bias.fill_(2), model.vision_model.post_layernorm.bias.fill_(2)
    images = transformers.CLIPImageProcessor(size={"shortest_edge": 32}, crop_size=32)
    processor = transformers.CLIPProcessor(images, tokenizer)
    model.save_pretrained(directory), processor.save_pretrained(directory)
    return model, processor


def save_dino(directory):
    torch.manual_seed(0)
    config = transformers.Dinov2Config(
        hidden_size=8, num_hidden_layers=1, num_attention_heads=1, image_size=28, patch_size=14, initializer_range=0.2
    )
    model = transformers.Dinov2Model(config).eval().requires_grad_(False)
    model.save_pretrained(directory)
    return model


def save_alexnet(path):
    from torchvision.models import AlexNet

    torch.manual_seed(0)
    with torch.device("meta"):  # the classifier is large and unused
        trunk = AlexNet().features
    for layer in trunk.to_empty(device="cpu"):
        if isinstance(layer, torch.nn.Conv2d):
            layer.reset_parameters()
    torch.save(trunk.state_dict(prefix="features."), path)
    return path


def save_i3d(path):
    torch.manual_seed(0)
    units = {"Conv3d_1a_7x7": (3, 4, 7), "Conv3d_2b_1x1": (4, 4, 1), "Conv3d_2c_3x3": (4, 16, 3)}
    for block in (name for _, _, names in STAGES[1:] for name in names):
        units |= {f"{block}.{name}": (16, 4, 1) for name in ("b0", "b1a", "b2a", "b3b")}
        units |= {f"{block}.{name}": (4, 4, 3) for name in ("b1b", "b2b")}
    weights = {}
    for name, (in_channels, out_channels, kernel_size) in units.items():
        weights[f"{name}.conv3d.weight"] = torch.nn.init.kaiming_normal_(
            torch.empty(out_channels, in_channels, *[kernel_size] * 3)
        )
        weights |= torch.nn.BatchNorm3d(out_channels).state_dict(prefix=f"{name}.bn.")
    weights |= torch.nn.Conv3d(16, 5, 1).state_dict(prefix="logits.conv3d.")
    torch.save(weights, path)
    return path
