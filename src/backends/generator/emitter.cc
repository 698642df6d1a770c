#include "backends/generator/emitter.h"

#include <bit>
#include <cmath>
#include <utility>

#include "backends/generator/recipes.h"

namespace doppio::generator {
namespace {

// A thread with no more stretches than this keeps its row in registers between the passes over it.
constexpr int64_t kMostUnrolled = 4;

constexpr size_t kWidestLoad = 16;

std::string widened(DType dtype, const std::string& stored) {
  if (dtype == DType::kFloat16) return text("from_f16({})", stored);
  if (dtype == DType::kBfloat16) return text("from_bf16({})", stored);
  return dtype == DType::kBool ? stored + " != 0" : stored;
}

std::string narrowed(DType dtype, const std::string& value) {
  if (dtype == DType::kFloat16) return text("to_f16({})", value);
  if (dtype == DType::kBfloat16) return text("to_bf16({})", value);
  return text("({}){}", storage_type(dtype), value);
}

std::string describe(const Index& index) {
  std::string key = std::to_string(index.constant);
  for (const auto& [unknown, coefficient] : index.terms) key += text("+{}#{}", coefficient, unknown);
  return key;
}

std::string key_of(BufferId buffer, const Index& index, const Guard& guard) {
  return text("@{} {} {}", buffer, describe(index), guard);
}

}  // namespace

const char* register_type(DType dtype) {
  return is_floating(dtype) ? "float" : dtype == DType::kInt64 ? "i64" : "int";
}

const char* storage_type(DType dtype) {
  constexpr std::pair<DType, const char*> kTypes[] = {
      {DType::kFloat32, "float"}, {DType::kFloat16, "u16"}, {DType::kBfloat16, "u16"}, {DType::kInt64, "i64"},
      {DType::kInt32, "int"},     {DType::kInt16, "short"}, {DType::kUint16, "u16"},   {DType::kInt8, "i8"},
      {DType::kUint8, "u8"},      {DType::kBool, "u8"}};
  for (const auto& [known, name] : kTypes) {
    if (known == dtype) return name;
  }
  return nullptr;
}

std::string literal(double value, DType dtype) {
  if (!is_floating(dtype)) return text("({})", static_cast<int64_t>(value));
  const auto single = static_cast<float>(value);
  return std::isfinite(single) ? text("({:a}f)", static_cast<double>(single))
                               : text("from_bits({}u)", std::bit_cast<uint32_t>(single));
}

std::string fill(std::string pattern, const std::vector<std::string>& operands) {
  for (size_t at = pattern.find('{'); at != std::string::npos; at = pattern.find('{', at)) {
    const std::string& operand = operands.at(pattern[at + 1] - '0');
    pattern.replace(at, 3, operand);
    at += operand.size();
  }
  return pattern;
}

std::string Emitter::pack_type(DType dtype, size_t count) {
  std::string name = text("{}x{}", storage_type(dtype), count);
  declarations_.insert(text("typedef struct __attribute__((aligned({}))) {{ {} at[{}]; }} {};",
                            std::min(kWidestLoad, count * element_size(dtype)), storage_type(dtype), count,
                            name));
  return name;
}

bool Emitter::are_neighbors(const Places& places) const {
  const auto count = std::ssize(places);
  const Place& first = places.front();
  const auto is_aligned = [&](const auto& term) { return term.second % count == 0; };
  if (count == 1 || !std::has_single_bit(places.size()) || first.index.constant % count != 0 ||
      !std::ranges::all_of(first.index.terms, is_aligned)) {
    return false;
  }
  for (int64_t lane = 1; lane < count; ++lane) {
    if (places[lane].index != first.index + lane || places[lane].guard != first.guard) return false;
  }
  return true;
}

Results Emitter::load(size_t tensor, DType dtype, const Places& places) {
  const auto read = [&](const std::string& type, const Place& place, const std::string& nothing) {
    const std::string element = text("*(GLOBAL const {}*)((GLOBAL const {}*)TENSOR({}) + {})", type,
                                     storage_type(dtype), tensor, indices.spell(place.index));
    if (const std::string* unguarded = source.recall(type + ' ' + element)) return *unguarded;
    return source.let(type,
                      place.guard.empty() ? element : text("{} ? {} : {}", place.guard, element, nothing));
  };
  for (const Place& place : places) {
    if (!own_elements_.contains(place.index)) read_elsewhere_.insert(tensor);
  }

  std::string pack;
  if (are_neighbors(places)) {
    const std::string type = pack_type(dtype, places.size());
    pack = read(type, places.front(), places.front().guard.empty() ? "" : source.let(type, "{{0}}"));
  }
  Results values;
  for (const Place& place : places) {
    const std::string stored =
        pack.empty() ? read(storage_type(dtype), place, "0") : text("{}.at[{}]", pack, values.size());
    values.push_back(source.let(register_type(dtype), widened(dtype, stored)));
  }
  return values;
}

void Emitter::store(size_t tensor, DType dtype, const Places& places, const Results& values) {
  const auto write = [&](const std::string& type, const Place& place, const std::string& value) {
    stores_.push_back(text("{}*(GLOBAL {}*)((GLOBAL {}*)TENSOR({}) + {}) = {};",
                           place.guard.empty() ? "" : text("if ({}) ", place.guard), type,
                           storage_type(dtype), tensor, indices.spell(place.index), value));
  };
  if (!are_neighbors(places)) {
    for (size_t lane = 0; lane < places.size(); ++lane)
      write(storage_type(dtype), places[lane], narrowed(dtype, values[lane]));
    return;
  }
  std::string list;
  for (const std::string& value : values) list += narrowed(dtype, value) + ", ";
  const std::string type = pack_type(dtype, places.size());
  write(type, places.front(), source.let(type, "{{" + list + "}}"));
}

void Emitter::flush() {
  for (const std::string& statement : std::exchange(stores_, {})) source.add(statement);
}

Results Emitter::output(const StepOutline& step, const Places& places) {
  Results values;
  for (const Place& place : places) {
    const std::string* known = source.recall(key_of(step.output_buffer, place.index, {}));
    if (known == nullptr) known = source.recall(key_of(step.output_buffer, place.index, place.guard));
    if (known != nullptr) values.push_back(*known);
  }
  if (values.size() == places.size()) return values;

  // A broadcast asks for one element several times.
  const auto is_first = [&](const Place& place) {
    return place.index == places[0].index && place.guard == places[0].guard;
  };
  const bool is_repeated = std::ranges::all_of(places, is_first);
  values = find_recipe(step)->emit(*this, step, is_repeated ? Places{places[0]} : places);
  values.resize(places.size(), values.front());
  for (size_t lane = 0; lane < places.size(); ++lane) {
    source.remember(key_of(step.output_buffer, places[lane].index, places[lane].guard), values[lane]);
  }
  return values;
}

Results Emitter::input(const StepOutline& step, size_t position, const Places& places) {
  const Operand& operand = step.inputs[position];
  if (is_spelled_out(operand))
    return Results(places.size(), literal(operand.constant.to_doubles()[0], operand.dtype));
  const BufferId buffer = step.input_buffers[position];
  const auto member = members_.find(buffer);
  return member != members_.end() ? output(*member->second, places)
                                  : load(tensors_.at(buffer), operand.dtype, places);
}

Results Emitter::broadcast_input(const StepOutline& step, size_t position, const Places& places) {
  const Operand& operand = step.inputs[position];
  if (operand.size() == step.output.size()) return input(step, position, places);

  const Integers strides = broadcast_strides(operand.shape, step.output.shape);
  Places sources;
  for (const Place& place : places)
    sources.push_back({indices.offset(place.index, step.output.shape, strides), place.guard});
  return input(step, position, sources);
}

Results Emitter::loop(const Fold& fold, int64_t length, const Places& places, Terms terms) {
  Results totals;
  for (size_t lane = 0; lane < places.size(); ++lane)
    totals.push_back(source.variable(fold.type, fold.identity));
  const std::string counter = source.variable("u32", "0");

  // A short loop is one that the compiler should unroll.
  constexpr int64_t kMostSpelled = 16;
  source.open(text("for (; {0} < {1}; ++{0})", counter,
                   length <= kMostSpelled ? text("{}u", length) : source.number(length)));
  const Results values = terms(places, std::vector<Index>(places.size(), indices.unknown(counter, length)));
  for (size_t lane = 0; lane < places.size(); ++lane) {
    source.add(text("{} = {};", totals[lane], fill(fold.pattern, {totals[lane], values[lane]})));
  }
  source.close();
  return totals;
}

// Within a warp by its registers, and then through the block's memory.
std::string Emitter::combine_lanes(const Fold& fold, std::string value) {
  const int together = layout_.lanes_adjacent ? std::min(layout_.lanes, dialect_.warp_size) : 1;
  for (int distance = together / 2; distance > 0; distance /= 2) {
    const std::string other = source.let(fold.type, text("SHUFFLE({}, {})", value, distance));
    value = source.let(fold.type, fill(fold.pattern, {value, other}));
  }
  if (together == layout_.lanes) return value;

  std::string total = source.variable(fold.type, fold.identity);
  const int pitch = layout_.lanes_adjacent ? 1 : layout_.threads / layout_.lanes;
  source.add(text("SHARED {} {}_parts[{}];", fold.type, total, layout_.threads / together));
  source.add(text("if (THREAD % {0} == 0) {1}_parts[THREAD / {0}] = {2};", together, total, value));
  source.add("BARRIER;");
  source.open(text("for (u32 part = 0; part < {}; ++part)", layout_.lanes / together));
  const std::string part = source.let(
      fold.type, text("{}_parts[(THREAD - lane * {}) / {} + part * {}]", total, pitch, together, pitch));
  source.add(text("{} = {};", total, fill(fold.pattern, {total, part})));
  source.close();
  return total;
}

Results Emitter::reduce(const StepOutline& step, int serial, const Fold& fold, int64_t length,
                        const Places& rows, Terms terms) {
  const auto key = [&](const Index& row) {
    return key_of(step.output_buffer, row, text("reduction {}", serial));
  };
  Results totals;
  for (const Place& row : rows) {
    if (const std::string* known = source.recall(key(row.index))) totals.push_back(*known);
  }
  if (totals.size() == rows.size()) return totals;

  if (partials_ && length > kLongestLoop) {
    return loop(fold, partials_->second, rows, [&](Places places, const std::vector<Index>& splits) {
      for (size_t lane = 0; lane < places.size(); ++lane)
        places[lane].index = places[lane].index + splits[lane] * layout_.rows;
      return load(partials_->first, DType::kFloat32, places);
    });
  }
  const auto is_own = [](const Place& row, const Index& own) {
    return row.guard.empty() && row.index == own;
  };
  if (length != layout_.columns || !std::ranges::equal(rows, own_rows_, is_own))
    return loop(fold, length, rows, terms);

  totals.clear();
  for (size_t row = 0; row < rows.size(); ++row) totals.push_back(source.variable(fold.type, fold.identity));
  for_columns([&](std::vector<Index> columns, const Guard& guard) {
    Places places;
    for (size_t lane = 0; lane < std::max(rows.size(), columns.size()); ++lane)
      places.push_back({rows[lane % rows.size()].index, guard});
    columns.resize(places.size(), columns.front());
    const Results values = terms(places, columns);
    for (size_t lane = 0; lane < values.size(); ++lane) {
      const std::string& total = totals[lane % rows.size()];
      source.add(text("{}{} = {};", guard.empty() ? "" : text("if ({}) ", guard), total,
                      fill(fold.pattern, {total, values[lane]})));
    }
  });
  for (size_t row = 0; row < rows.size(); ++row) {
    totals[row] = combine_lanes(fold, totals[row]);
    source.remember(key(rows[row].index), totals[row]);
  }
  if (reduced_.empty()) reduced_ = totals;
  return totals;
}

void Emitter::for_columns(FunctionRef<void(const std::vector<Index>&, const Guard&)> visit) {
  const int64_t stretches = layout_.columns / layout_.column_width;
  const auto visit_stretch = [&](const std::string& name, const Guard& guard) {
    std::vector<Index> columns;
    for (int lane = 0; lane < layout_.column_width; ++lane) {
      columns.push_back(indices.unknown(name, stretches) * layout_.column_width + lane);
      own_elements_.insert(own_rows_.front() * layout_.columns + columns.back());
    }
    visit(columns, guard);
  };

  if (layout_.splits == 1 && stretches <= kMostUnrolled * layout_.lanes) {
    for (int64_t first = 0; first < stretches; first += layout_.lanes) {
      const std::string name = source.let("u32", text("lane + {}u", first));
      visit_stretch(name, first + layout_.lanes <= stretches
                              ? ""
                              : source.let("bool", text("{} < {}", name, source.number(stretches))));
    }
    return;
  }
  const std::string name = source.variable("u32", text("split * {}u + lane", layout_.lanes));
  source.open(text("for (; {0} < {1}; {0} += {2})", name, source.number(stretches),
                   source.number(layout_.splits * layout_.lanes)));
  visit_stretch(name, {});
  flush();
  source.close();
}

Places Emitter::begin() {
  const int teams = layout_.threads / layout_.lanes;
  const int64_t stretches = layout_.rows / layout_.row_width;
  const std::string block = source.quotient("BLOCK", layout_.splits);
  source.add(text("const u32 split = BLOCK - {} * {};", block, source.number(layout_.splits)));
  source.add(text("const u32 lane = THREAD {};",
                  layout_.lanes_adjacent ? text("% {}", layout_.lanes) : text("/ {}", teams)));
  source.add(text("const u32 team = {} * {} + THREAD {};", block, teams,
                  layout_.lanes_adjacent ? text("/ {}", layout_.lanes) : text("% {}", teams)));
  source.add(text("const bool is_active = team < {};", source.argument(stretches)));
  // Every thread must reach a barrier, so a spare one repeats the first row, and stores nothing.
  source.add(layout_.lanes == 1 ? "if (!is_active) return;" : "");
  source.add("const u32 row = is_active ? team : 0;");

  Places places;
  for (int lane = 0; lane < layout_.row_width; ++lane) {
    own_rows_.push_back(indices.unknown("row", stretches) * layout_.row_width + lane);
    if (layout_.columns == 1) own_elements_.insert(own_rows_.back());
    places.push_back({own_rows_.back()});
  }
  return places;
}

Places Emitter::partial_places(Places rows) {
  for (Place& row : rows) row.index = row.index + indices.unknown("split", layout_.splits) * layout_.rows;
  return rows;
}

void Emitter::complain(const StepOutline& step, const Guard& condition, Grievance kind,
                       const std::string& index, int64_t extent) {
  const std::string name = doppio::describe(*step.node) + '\0';
  if (names_.find(name) == std::string::npos) names_ += name;
  const std::string offset = source.argument(static_cast<int64_t>(names_.find(name)));
  source.add(text("if ({}) COMPLAIN({}, {}, {}, {});", both("is_active", condition), static_cast<int>(kind),
                  index, source.number(extent), offset));
}

}  // namespace doppio::generator
