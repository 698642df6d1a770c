#include "tasks/speech/languages.h"

#include <algorithm>

#include "formats/utf8.h"
#include "text/tokenizer/normalizers.h"

namespace doppio::tasks::speech {
namespace {

struct Language {
  std::string_view code;
  std::string_view name;
};

// A language's first name is its usual one.
constexpr Language kLanguages[] = {{"af", "afrikaans"},      {"am", "amharic"},       {"ar", "arabic"},
                                   {"as", "assamese"},       {"az", "azerbaijani"},   {"ba", "bashkir"},
                                   {"be", "belarusian"},     {"bg", "bulgarian"},     {"bn", "bengali"},
                                   {"bo", "tibetan"},        {"br", "breton"},        {"bs", "bosnian"},
                                   {"ca", "catalan"},        {"cs", "czech"},         {"cy", "welsh"},
                                   {"da", "danish"},         {"de", "german"},        {"el", "greek"},
                                   {"en", "english"},        {"es", "spanish"},       {"et", "estonian"},
                                   {"eu", "basque"},         {"fa", "persian"},       {"fi", "finnish"},
                                   {"fo", "faroese"},        {"fr", "french"},        {"gl", "galician"},
                                   {"gu", "gujarati"},       {"ha", "hausa"},         {"haw", "hawaiian"},
                                   {"he", "hebrew"},         {"hi", "hindi"},         {"hr", "croatian"},
                                   {"ht", "haitian creole"}, {"hu", "hungarian"},     {"hy", "armenian"},
                                   {"id", "indonesian"},     {"is", "icelandic"},     {"it", "italian"},
                                   {"ja", "japanese"},       {"jw", "javanese"},      {"ka", "georgian"},
                                   {"kk", "kazakh"},         {"km", "khmer"},         {"kn", "kannada"},
                                   {"ko", "korean"},         {"la", "latin"},         {"lb", "luxembourgish"},
                                   {"ln", "lingala"},        {"lo", "lao"},           {"lt", "lithuanian"},
                                   {"lv", "latvian"},        {"mg", "malagasy"},      {"mi", "maori"},
                                   {"mk", "macedonian"},     {"ml", "malayalam"},     {"mn", "mongolian"},
                                   {"mr", "marathi"},        {"ms", "malay"},         {"mt", "maltese"},
                                   {"my", "myanmar"},        {"ne", "nepali"},        {"nl", "dutch"},
                                   {"nn", "nynorsk"},        {"no", "norwegian"},     {"oc", "occitan"},
                                   {"pa", "punjabi"},        {"pl", "polish"},        {"ps", "pashto"},
                                   {"pt", "portuguese"},     {"ro", "romanian"},      {"ru", "russian"},
                                   {"sa", "sanskrit"},       {"sd", "sindhi"},        {"si", "sinhala"},
                                   {"sk", "slovak"},         {"sl", "slovenian"},     {"sn", "shona"},
                                   {"so", "somali"},         {"sq", "albanian"},      {"sr", "serbian"},
                                   {"su", "sundanese"},      {"sv", "swedish"},       {"sw", "swahili"},
                                   {"ta", "tamil"},          {"te", "telugu"},        {"tg", "tajik"},
                                   {"th", "thai"},           {"tk", "turkmen"},       {"tl", "tagalog"},
                                   {"tr", "turkish"},        {"tt", "tatar"},         {"uk", "ukrainian"},
                                   {"ur", "urdu"},           {"uz", "uzbek"},         {"vi", "vietnamese"},
                                   {"yi", "yiddish"},        {"yo", "yoruba"},        {"yue", "cantonese"},
                                   {"zh", "chinese"},        {"ca", "valencian"},     {"es", "castilian"},
                                   {"ht", "haitian"},        {"lb", "letzeburgesch"}, {"my", "burmese"},
                                   {"nl", "flemish"},        {"pa", "panjabi"},       {"ps", "pushto"},
                                   {"ro", "moldavian"},      {"ro", "moldovan"},      {"si", "sinhalese"},
                                   {"zh", "mandarin"}};

}  // namespace

std::string language_code(std::string_view name) {
  if (name.starts_with("<|") && name.ends_with("|>")) name = name.substr(2, name.size() - 4);
  const std::string lowered = tokenizers::to_lower_case(replace_invalid(name));
  const auto* found = std::ranges::find(kLanguages, lowered, &Language::name);
  return found != std::end(kLanguages) ? std::string(found->code) : lowered;
}

std::string language_name(std::string_view code) {
  const auto* found = std::ranges::find(kLanguages, code, &Language::code);
  return std::string(found != std::end(kLanguages) ? found->name : code);
}

}  // namespace doppio::tasks::speech
