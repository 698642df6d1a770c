#include "backends/generator/emitter.h"

#include <bit>
#include <utility>

#include "backends/generator/recipes.h"

namespace doppio::generator {
namespace {

// A thread with no more stretches than this keeps its row in registers between the passes over it.
constexpr int64_t kMostUnrolled = 4;

const Expression kThread({Expression::kThread, Type::kUnsigned});
const Expression kBlock({Expression::kBlock, Type::kUnsigned});

std::string describe(const Index& index) {
  std::string key = std::to_string(index.constant);
  for (const auto& [unknown, coefficient] : index.terms) key += text("+{}#{}", coefficient, unknown);
  return key;
}

std::string key_of(BufferId buffer, const Index& index, const Guard& guard = {}) {
  return text("@{} {} {}", buffer, describe(index), guard.key());
}

}  // namespace

bool Emitter::are_neighbors(const Places& places) const {
  const auto count = std::ssize(places);
  const Place& first = places.front();
  const auto is_aligned = [&](const auto& term) { return term.second % count == 0; };
  if (count == 1 || !std::has_single_bit(places.size()) || first.index.constant % count != 0 ||
      !std::ranges::all_of(first.index.terms, is_aligned)) {
    return false;
  }
  for (int64_t lane = 1; lane < count; ++lane) {
    if (places[lane].index != first.index + lane || !places[lane].guard.is(first.guard)) return false;
  }
  return true;
}

Results Emitter::load_neighbors(size_t tensor, DType dtype, const Place& first, size_t count) {
  const Expression index = indices.spell(first.index);
  const auto key = [&](size_t lane, const Guard& guard) {
    return text("load {} {}+{} {}", tensor, index.key(), lane, guard.key());
  };
  Results values;
  for (const Guard& guard : {Guard(), first.guard}) {
    if (source.recall(key(count - 1, guard)) == nullptr) continue;
    for (size_t lane = 0; lane < count; ++lane) values.push_back(*source.recall(key(lane, guard)));
    return values;
  }
  for (size_t lane = 0; lane < count; ++lane)
    source.remember(key(lane, first.guard), values.emplace_back(source.new_name(register_type(dtype))));
  source.add({Statement::kLoad, values, {index}, first.guard, tensor, dtype});
  return values;
}

Results Emitter::load(size_t tensor, DType dtype, const Places& places) {
  for (const Place& place : places) {
    if (!own_elements_.contains(place.index)) read_elsewhere_.insert(tensor);
  }
  if (are_neighbors(places)) return load_neighbors(tensor, dtype, places.front(), places.size());
  Results values;
  for (const Place& place : places) values.push_back(load_neighbors(tensor, dtype, place, 1).front());
  return values;
}

void Emitter::store(size_t tensor, DType dtype, const Places& places, const Results& values) {
  const size_t width = are_neighbors(places) ? places.size() : 1;
  for (size_t first = 0; first < places.size(); first += width) {
    Statement& store = stores_.emplace_back(Statement{
        Statement::kStore, {}, {indices.spell(places[first].index)}, places[first].guard, tensor, dtype});
    for (const Expression& value : std::span(values).subspan(first, width))
      store.targets.push_back(value.as(register_type(dtype)));
  }
}

void Emitter::flush() {
  for (Statement& statement : std::exchange(stores_, {})) source.add(std::move(statement));
}

Results Emitter::output(const StepOutline& step, const Places& places) {
  Results values;
  for (const Place& place : places) {
    const Expression* known = source.recall(key_of(step.output_buffer, place.index));
    if (known == nullptr) known = source.recall(key_of(step.output_buffer, place.index, place.guard));
    if (known != nullptr) values.push_back(*known);
  }
  if (values.size() == places.size()) return values;

  // A broadcast asks for one element several times.
  const auto is_first = [&](const Place& place) {
    return place.index == places[0].index && place.guard.is(places[0].guard);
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
  for (size_t lane = 0; lane < places.size(); ++lane) totals.push_back(source.variable(fold.identity));
  const Expression counter = source.variable(integer(0));

  // A short loop is one that the compiler should unroll.
  source.open_loop(counter, length <= kLongestLoop ? integer(length) : source.number(length));
  const Results values = terms(places, std::vector<Index>(places.size(), indices.unknown(counter, length)));
  for (size_t lane = 0; lane < places.size(); ++lane)
    source.assign(totals[lane], fold.combine(totals[lane], values[lane]));
  source.close_loop();
  return totals;
}

// Within a warp by its registers, and then through the block's memory.
Expression Emitter::combine_lanes(const Fold& fold, Expression value) {
  const Type type = fold.identity->type;
  const int together = layout_.lanes_adjacent ? std::min(layout_.lanes, machine_.warp_size) : 1;
  for (int distance = together / 2; distance > 0; distance /= 2) {
    const Expression other = source.let(Expression({Expression::kShuffle, type, distance, {}, {value}}));
    value = source.let(fold.combine(value, other));
  }
  if (together == layout_.lanes) return value;

  const auto part_at = [type, array = source.new_name(type)->number](const Expression& index) {
    return Expression({Expression::kElement, type, array, {}, {index}});
  };
  source.add({Statement::kDeclareArray, {part_at(layout_.threads / together - 1)}});
  source.assign(part_at(kThread / together), value, kThread % together == 0);
  source.add({Statement::kBarrier});

  const int pitch = layout_.lanes_adjacent ? 1 : layout_.threads / layout_.lanes;
  Expression total = source.variable(fold.identity);
  const Expression part = source.variable(integer(0));
  source.open_loop(part, layout_.lanes / together);
  source.assign(
      total, fold.combine(total, source.let(part_at((kThread - lane_ * pitch) / together + part * pitch))));
  source.close_loop();
  return total;
}

Results Emitter::reduce(const StepOutline& step, int serial, const Fold& fold, int64_t length,
                        const Places& rows, Terms terms) {
  const auto key = [&](const Index& row) {
    return text("{} reduction {}", key_of(step.output_buffer, row), serial);
  };
  Results totals;
  for (const Place& row : rows) {
    if (const Expression* known = source.recall(key(row.index))) totals.push_back(*known);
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
  for (size_t row = 0; row < rows.size(); ++row) totals.push_back(source.variable(fold.identity));
  for_columns([&](std::vector<Index> columns, const Guard& guard) {
    Places places;
    for (size_t lane = 0; lane < std::max(rows.size(), columns.size()); ++lane)
      places.push_back({rows[lane % rows.size()].index, guard});
    columns.resize(places.size(), columns.front());
    const Results values = terms(places, columns);
    for (size_t lane = 0; lane < values.size(); ++lane) {
      const Expression& total = totals[lane % rows.size()];
      source.assign(total, fold.combine(total, values[lane]), guard);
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
  const auto visit_stretch = [&](const Expression& stretch, const Guard& guard) {
    std::vector<Index> columns;
    for (int lane = 0; lane < layout_.column_width; ++lane) {
      columns.push_back(indices.unknown(stretch, stretches) * layout_.column_width + lane);
      own_elements_.insert(own_rows_.front() * layout_.columns + columns.back());
    }
    visit(columns, guard);
  };

  if (layout_.splits == 1 && stretches <= kMostUnrolled * layout_.lanes) {
    for (int64_t first = 0; first < stretches; first += layout_.lanes) {
      const Expression stretch = source.let(lane_ + integer(first));
      const bool is_whole = first + layout_.lanes <= stretches;
      visit_stretch(stretch, is_whole ? Guard() : source.let(stretch < source.number(stretches)));
    }
    return;
  }
  const Expression stretch = source.variable(split_ * layout_.lanes + lane_);
  const Expression end = source.number(stretches);
  source.open_loop(stretch, end, source.number(layout_.splits * layout_.lanes));
  visit_stretch(stretch, {});
  flush();
  source.close_loop();
}

Places Emitter::begin() {
  const int teams = layout_.threads / layout_.lanes;
  const int64_t stretches = layout_.rows / layout_.row_width;
  const Expression block = source.quotient(kBlock, layout_.splits);
  split_ = source.let(kBlock - block * source.number(layout_.splits));
  lane_ = source.let(layout_.lanes_adjacent ? kThread % layout_.lanes : kThread / teams);
  Expression team =
      source.let(block * teams + (layout_.lanes_adjacent ? kThread / layout_.lanes : kThread % teams));
  is_active_ = source.let(team < source.argument(layout_.teams()));
  if (const auto [across, along, few] = layout_.turn; across > 1) {
    const int64_t strips = ceil_div(along, few);
    const Expression strip = source.quotient(team, across * few);
    const Expression outer = source.quotient(strip, strips);
    const Expression position = source.let((strip - outer * source.number(strips)) * few + team % few);
    is_active_ = source.let(is_active_ && position < source.number(along));
    team =
        source.let((team / few - (strip - outer) * source.number(across)) * source.number(along) + position);
  }
  // Every thread must reach a barrier, so a spare one repeats the first row, and stores nothing.
  if (layout_.lanes == 1) source.add({.kind = Statement::kReturn, .guard = !is_active_});
  const Expression row = source.let(select(is_active_, team, 0));

  Places places;
  for (int lane = 0; lane < layout_.row_width; ++lane) {
    own_rows_.push_back(indices.unknown(row, stretches) * layout_.row_width + lane);
    if (layout_.columns == 1) own_elements_.insert(own_rows_.back());
    places.push_back({own_rows_.back()});
  }
  return places;
}

Places Emitter::partial_places(Places rows) {
  for (Place& row : rows) row.index = row.index + indices.unknown(split_, layout_.splits) * layout_.rows;
  return rows;
}

void Emitter::report(const StepOutline& step, const Guard& condition, DataError error,
                     const Expression& index, int64_t extent) {
  const std::string name = doppio::describe(*step.node) + '\0';
  if (names_.find(name) == std::string::npos) names_ += name;
  source.add({Statement::kReport,
              {},
              {static_cast<int>(error), index.as(Type::kLong), source.number(extent).as(Type::kLong),
               source.argument(static_cast<int64_t>(names_.find(name)))},
              both(is_active_, condition)});
}

}  // namespace doppio::generator
