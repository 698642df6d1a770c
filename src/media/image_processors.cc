#include "media/image_processors.h"

#include <algorithm>

#include "core/error.h"

namespace doppio::media {
namespace {

using enum ImageProcessor::Trait;

// The members that the rows share. JSON has no other way to name them.
#define CLIP \
  R"("image_mean":[0.48145466,0.4578275,0.40821073],"image_std":[0.26862954,0.26130258,0.27577711],)"
#define IMAGENET R"("image_mean":[0.485,0.456,0.406],"image_std":[0.229,0.224,0.225],)"
#define BICUBIC R"("resample":3,)"
#define CROPS R"("do_center_crop":true,)"

constexpr ImageProcessor kProcessors[] = {
    {" beit data2vecvision ", 0, BICUBIC},
    {" bit dinov2 focalnet hiera clip chineseclip git llava ", kSizeIsShortestEdge, CLIP BICUBIC CROPS},
    {" blip blip2 ", 0, CLIP BICUBIC R"("size":384,)"},
    {" convnext convnextv2 cvt regnet resnet ", kSizeIsShortestEdge | kCropsSmallSizes,
     BICUBIC R"("size":384,)"},
    {" deit ", 0, BICUBIC CROPS R"("size":256,)"},
    {" detr conditionaldetr deformabledetr groundingdino tabletransformer ", kSizeIsShortestEdge | kDetector,
     IMAGENET R"("size":800,)"},
    {" dinov3vit ", 0, IMAGENET},
    {" dpt ", 0, BICUBIC R"("size":384,)"},
    {" efficientnet ", kHasTop, BICUBIC R"("size":346,"crop_size":289,"include_top":true,)"},
    {" mobilenetv1 mobilenetv2 ", kSizeIsShortestEdge, CROPS R"("size":256,)"},
    {" mobilevit mobilevitv2 ", kSizeIsShortestEdge | kNeverNormalizes,
     BICUBIC CROPS R"("crop_size":256,"do_flip_channel_order":true,)"},
    {" owlvit ", 0, CLIP BICUBIC R"("size":768,"crop_size":768,)"},
    {" pvt pvtv2 ", 0, IMAGENET BICUBIC},
    {" rtdetr ", kSizeIsShortestEdge | kDetector, IMAGENET R"("size":[640,640],"do_normalize":false,)"},
    {" sam2 ", 0, IMAGENET R"("size":1024,)"},
    {" segformer ", 0, IMAGENET R"("size":512,)"},
    {" siglip ", kSizeIsShortestEdge, BICUBIC R"("size":[224,224],)"},
    {" vit gemma3 swin swinv2 vitmae vitmsn ", 0, ""},
    {" yolos ", kSizeIsShortestEdge | kDetector | kRoundsToPatches, IMAGENET R"("size":800,)"},
};

#undef CLIP
#undef IMAGENET
#undef BICUBIC
#undef CROPS

}  // namespace

// The last of a repeated key counts.
std::string ImageProcessor::all_defaults() const {
  return text(R"({{"size":224,"crop_size":224,"do_normalize":true,{}"do_resize":true}})", defaults);
}

const ImageProcessor* find_image_processor(std::string name) {
  for (const char* ending : {"ImageProcessor", "FeatureExtractor"}) name = name.substr(0, name.find(ending));
  std::erase_if(name, [](char letter) { return letter == '_' || letter == '-' || letter == ' '; });
  for (char& letter : name)
    letter = letter >= 'A' && letter <= 'Z' ? static_cast<char>(letter - 'A' + 'a') : letter;
  const auto* found = std::ranges::find_if(kProcessors, [&](const ImageProcessor& processor) {
    return processor.names.find(' ' + name + ' ') != std::string_view::npos;
  });
  return found != std::end(kProcessors) ? found : nullptr;
}

}  // namespace doppio::media
