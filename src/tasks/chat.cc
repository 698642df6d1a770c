#include "tasks/chat.h"

#include "models/projectors/projector_files.h"

namespace doppio::tasks {
namespace {

// Models of one series may differ in their special tokens, which have no piece.
void expect_same_pieces(const tokenizers::Tokenizer& own, const tokenizers::Tokenizer& draft) {
  for (int32_t token = 0; token < std::min(own.size(), draft.size()); ++token) {
    const std::string_view piece = own.piece(token);
    const std::string_view other = draft.piece(token);
    if (!piece.empty() && !other.empty() && piece != other)
      reject("it has another vocabulary: its token {} is \"{:.40}\", but the model's is \"{:.40}\"", token,
             draft.spelling(token), own.spelling(token));
  }
}

}  // namespace

ChatModel::ChatModel(const models::Checkpoint& checkpoint, const ModelOptions& options)
    : suggested_sampling_(models::SuggestedSampling::read(checkpoint.metadata, options.notice)) {
  if (!tokenizers::Tokenizer::is_in(checkpoint.metadata)) return;
  tokenizer_ = tokenizers::Tokenizer::load(checkpoint.metadata, options.notice);
  grammars_.emplace(*tokenizer_);
  infill_ = Infill::find(checkpoint.metadata, *tokenizer_);
  try {
    chat_template_ = chat::ChatTemplate::load(checkpoint.metadata, *tokenizer_);
  } catch (const Error&) {
    template_failure_ = std::current_exception();
  }
}

void ChatModel::attach_projector(const std::string& path, const std::string& projector_path,
                                 models::Checkpoint& checkpoint, const ModelOptions& options,
                                 std::function<Backends()> create_backends) {
  try {
    const auto read_named = [&] { return models::read_projector_file(projector_path, checkpoint); };
    const auto find = [&] { return models::find_projector(path, checkpoint); };
    models::Projector projector =
        projector_path.empty() ? within("it takes no images", find) : within(projector_path, read_named);
    checkpoint.projector = projector.checkpoint;
    image_encoder_ =
        std::make_unique<ImageEncoder>(std::move(projector), options, std::move(create_backends));
  } catch (const Error&) {
    if (!projector_path.empty()) throw;
    image_failure_ = std::current_exception();
  }
}

std::unique_ptr<generate::Decoder> ChatModel::load_draft_model(const models::Checkpoint& draft,
                                                               const models::Checkpoint& own,
                                                               generate::CacheOptions cache,
                                                               ModelOptions options,
                                                               Backends backends) const {
  constexpr int64_t kUsualContext = 8192;
  const models::Dimensions sizes = models::Dimensions::read(draft);
  const models::Dimensions own_sizes = models::Dimensions::read(own);
  if (tokenizer_ && tokenizers::Tokenizer::is_in(draft.metadata)) {
    expect_same_pieces(*tokenizer_, tokenizers::Tokenizer::load(draft.metadata, nullptr));
  } else if (sizes.vocabulary != own_sizes.vocabulary) {
    reject("it has {} tokens, but the model has {}", sizes.vocabulary, own_sizes.vocabulary);
  }

  cache.context =
      std::min(sizes.usual_context,
               cache.context != 0 ? cache.context : std::min(own_sizes.usual_context, kUsualContext));
  cache.batch = 1;
  cache.cpu_layers = 0;
  cache.gpu_memory.resize(std::min<size_t>(cache.gpu_memory.size(), 1));
  options.notice = nullptr;
  return std::make_unique<generate::Decoder>(draft, cache, options, std::move(backends));
}

void ChatModel::start(const models::Checkpoint& checkpoint, const models::Adapter& adapter,
                      generate::CacheOptions cache, const ModelOptions& options, Backends backends,
                      DraftSource drafts) {
  identity_ = std::make_unique<const state::ModelIdentity>(checkpoint, adapter);
  draft_model_ = std::move(drafts.model);
  if (draft_model_) cache.reserved_bytes = draft_model_->division().memories[0].total();
  decoder_ = std::make_unique<generate::Decoder>(checkpoint, cache, options, std::move(backends), adapter,
                                                 drafts.part());
  scheduler_ = std::make_unique<generate::Scheduler>(
      *decoder_, drafts.kind != DraftSource::kNone
                     ? std::make_unique<generate::Drafter>(*decoder_, generate::RowPrices::of(*decoder_),
                                                           draft_model_.get())
                     : nullptr);
}

const tokenizers::Tokenizer& ChatModel::tokenizer() const {
  if (!tokenizer_) fail(Fault::kUnsupported, "it has no tokeniser");
  return *tokenizer_;
}

const chat::ChatTemplate& ChatModel::chat_template() const {
  if (template_failure_) std::rethrow_exception(template_failure_);
  if (!chat_template_) fail(Fault::kUnsupported, "it has no chat template");
  return *chat_template_;
}

chat::GrammarCache& ChatModel::grammars() const {
  tokenizer();
  return *grammars_;
}

const ImageEncoder& ChatModel::image_encoder() const {
  expect_started();
  if (image_failure_) std::rethrow_exception(image_failure_);
  if (!image_encoder_) fail(Fault::kUnsupported, "it takes no images");
  return *image_encoder_;
}

void ChatModel::expect_started() const {
  if (!scheduler_) reject("it was loaded with allow_unsupported, so it cannot run");
}

const generate::Decoder& ChatModel::decoder() const {
  expect_started();
  return *decoder_;
}

generate::Scheduler& ChatModel::scheduler() const {
  expect_started();
  return *scheduler_;
}

const state::ModelIdentity& ChatModel::identity() const {
  expect_started();
  return *identity_;
}

Tensor ChatModel::logits(std::span<const int32_t> tokens, int64_t first, const RunOptions& options) const {
  return logits(Prompt{{tokens.begin(), tokens.end()}}, first, options);
}

Tensor ChatModel::logits(Prompt prompt, int64_t first, const RunOptions& options) const {
  const generate::Scheduler::Handle sequence = scheduler().submit(
      {.prompt = std::move(prompt.tokens), .logits_from = first, .images = std::move(prompt.images)});
  return scheduler().logits(sequence, options);
}

std::optional<int32_t> opening_token(const tokenizers::Tokenizer& tokenizer,
                                     std::span<const int32_t> tokens) {
  const std::vector<int32_t> around = tokenizer.encode("", true);
  return !around.empty() && around[0] == tokens[0] ? std::optional(around[0]) : std::nullopt;
}

}  // namespace doppio::tasks
