#include <algorithm>

#include "core/error.h"
#include "text/jinja/lexer.h"
#include "text/jinja/strings.h"
#include "text/jinja/template.h"

namespace doppio::jinja {
namespace {

using Kind = Node::Kind;
using Spellings = std::initializer_list<std::string_view>;

constexpr size_t kMaxSourceBytes = size_t{1} << 20;
constexpr int kMaxSyntaxNesting = 64;  // Of brackets and blocks.
constexpr int kMaxHeight = 256;        // Of the tree, in which a sum is as high as it is long.

class Parser {
 public:
  explicit Parser(std::vector<Token> tokens) : tokens_(std::move(tokens)) {}

  Node run() { return block({}); }

 private:
  class Nesting {
   public:
    explicit Nesting(Parser& parser) : depth_(parser.depth_) {
      if (++depth_ > kMaxSyntaxNesting) parser.fail_too_deep();
    }
    Nesting(const Nesting&) = delete;
    Nesting& operator=(const Nesting&) = delete;
    ~Nesting() { --depth_; }

   private:
    int& depth_;
  };

  const Token& peek(size_t offset = 0) const {
    return tokens_[std::min(position_ + offset, tokens_.size() - 1)];
  }
  std::string take() { return tokens_[position_++].spelling; }

  bool sees(Spellings spellings, size_t offset = 0) const {
    const Token& token = peek(offset);
    return (token.kind == Token::Kind::kSymbol || token.kind == Token::Kind::kName) &&
           std::ranges::count(spellings, token.spelling) != 0;
  }

  bool accept(std::string_view spelling) {
    if (!sees({spelling})) return false;
    ++position_;
    return true;
  }

  void expect(std::string_view spelling) {
    if (!accept(spelling)) fail_expecting(text("\"{}\"", spelling));
  }

  std::string name() {
    if (peek().kind != Token::Kind::kName) fail_expecting("a name");
    return take();
  }

  [[noreturn]] void fail_expecting(std::string_view wanted) const {
    const std::string found =
        peek().kind == Token::Kind::kEnd ? "the end" : text("\"{:.40}\"", peek().spelling);
    fail(Fault::kInvalidFile, "line {}: expected {}, found {}", peek().line, wanted, found);
  }

  [[noreturn]] void fail_too_deep() const {
    fail(Fault::kLimit, "line {}: it is nested too deeply", peek().line);
  }

  Node make(Kind kind, std::string name = {}) const { return {kind, peek().line, std::move(name)}; }
  Node constant(Value value) const { return {Kind::kConstant, peek().line, {}, {}, std::move(value)}; }

  void adopt(Node& parent, Node child) const {
    parent.height = std::max(parent.height, child.height + 1);
    if (parent.height > kMaxHeight) fail_too_deep();
    parent.children.push_back(std::move(child));
  }

  Node wrap(Kind kind, std::string name, Node child) const {
    Node parent = {kind, child.line, std::move(name)};
    adopt(parent, std::move(child));
    return parent;
  }

  // Statements, up to a tag that starts with one of `ends`; that word is the next token.
  Node block(Spellings ends) {
    const Nesting nesting(*this);
    Node node = make(Kind::kBlock);
    while (peek().kind != Token::Kind::kEnd) {
      if (peek().kind == Token::Kind::kText) {
        adopt(node, wrap(Kind::kPrint, {}, constant(Value::string(take()))));
      } else if (accept("{{")) {
        adopt(node, wrap(Kind::kPrint, {}, tuple(&Parser::expression)));
        expect("}}");
      } else {
        expect("{%");
        if (sees(ends)) return node;
        adopt(node, statement());
        expect("%}");
      }
    }
    if (ends.size() > 0) fail_expecting(text("\"{}\"", *ends.begin()));
    return node;
  }

  Node body(Spellings ends) {
    accept(":");
    expect("%}");
    return block(ends);
  }

  Node closed_body(std::string_view end) {
    Node node = body({end});
    expect(end);
    return node;
  }

  // A block that `break` cannot leave.
  Node captured_body(std::string_view end) {
    const bool was_in_loop = std::exchange(is_in_loop_, false);
    Node node = wrap(Kind::kCapture, {}, closed_body(end));
    is_in_loop_ = was_in_loop;
    return node;
  }

  // The filters come first in the source, but their operand is the body.
  Node filtered_body(std::string_view end, bool starts_with_filter) {
    const size_t filters = position_;
    while (peek().kind != Token::Kind::kEnd && !sees({"%}"})) ++position_;
    Node node = captured_body(end);

    const size_t after = std::exchange(position_, filters);
    if (starts_with_filter) node = filter(std::move(node));
    while (accept("|")) node = filter(std::move(node));
    accept(":");
    expect("%}");
    position_ = after;
    return node;
  }

  Node statement() {
    if (accept("if")) return if_statement();
    if (accept("for")) return for_statement();
    if (accept("set")) return set_statement();
    if (accept("macro")) return macro_statement();
    if (accept("call")) return call_statement();
    if (accept("with")) return with_statement();
    if (accept("filter")) return wrap(Kind::kPrint, {}, filtered_body("endfilter", true));
    if (accept("print")) return wrap(Kind::kPrint, {}, expression());
    if (accept("generation")) return wrap(Kind::kPrint, {}, captured_body("endgeneration"));
    if (is_in_loop_ && accept("break")) return make(Kind::kBreak);
    if (is_in_loop_ && accept("continue")) return make(Kind::kContinue);
    fail(Fault::kUnsupported, "line {}: the statement \"{:.40}\" is out of place or not supported",
         peek().line, peek().spelling);
  }

  Node if_statement() {
    Node node = make(Kind::kIf);
    do {
      adopt(node, tuple(&Parser::disjunction));
      adopt(node, body({"endif", "elif", "else"}));
    } while (accept("elif"));
    if (accept("else")) {
      adopt(node, constant(Value::boolean(true)));
      adopt(node, body({"endif"}));
    }
    expect("endif");
    return node;
  }

  Node for_statement() {
    Node node = wrap(Kind::kFor, {}, tuple(&Parser::target));
    expect("in");
    adopt(node, tuple(&Parser::disjunction));
    adopt(node, accept("if") ? expression() : constant(Value::boolean(true)));
    if (sees({"recursive"})) node.name = take();
    const bool was_in_loop = std::exchange(is_in_loop_, true);
    adopt(node, body({"endfor", "else"}));
    is_in_loop_ = was_in_loop;
    adopt(node, accept("else") ? body({"endfor"}) : make(Kind::kBlock));
    expect("endfor");
    return node;
  }

  Node set_statement() {
    Node place = tuple(&Parser::target);
    if (accept(".")) place = wrap(Kind::kAttribute, name(), std::move(place));
    Node node = wrap(Kind::kSet, {}, std::move(place));
    adopt(node, accept("=") ? tuple(&Parser::expression) : filtered_body("endset", false));
    return node;
  }

  Node macro_statement() {
    Node macro = make(Kind::kMacro, name());
    expect("(");
    read_parameters(macro);
    Node node = wrap(Kind::kSet, {}, make(Kind::kVariable, macro.name));
    adopt(node, with_body(std::move(macro), "endmacro"));
    return node;
  }

  // The body is a macro, which the call gets as its argument `caller`.
  Node call_statement() {
    Node caller = make(Kind::kMacro, "caller");
    if (accept("(")) read_parameters(caller);
    Node call = expression();
    if (call.kind != Kind::kCall) fail_expecting("a call");
    adopt(call, wrap(Kind::kNamed, "caller", with_body(std::move(caller), "endcall")));
    return wrap(Kind::kPrint, {}, std::move(call));
  }

  void read_parameters(Node& macro) {
    while (has_item(macro.children.empty(), ")")) {
      const std::string parameter = name();
      adopt(macro, wrap(Kind::kNamed, parameter,
                        accept("=") ? expression() : constant(Value::undefined(parameter))));
    }
  }

  // A macro takes further arguments only if its body mentions the variable that collects them.
  Node with_body(Node macro, std::string_view end) {
    const size_t first = position_;
    Node body = captured_body(end);
    for (const auto& [variable, stars] : {std::pair("varargs", "*"), std::pair("kwargs", "**")}) {
      const auto names_it = [name = variable](const Token& token) {
        return token.kind == Token::Kind::kName && token.spelling == name;
      };
      if (std::any_of(&tokens_[first], &tokens_[position_], names_it))
        adopt(macro, make(Kind::kSpread, stars));
    }
    adopt(macro, std::move(body));
    return macro;
  }

  Node with_statement() {
    Node targets = make(Kind::kTuple);
    Node values = make(Kind::kTuple);
    while (!sees({"%}"})) {
      if (!targets.children.empty()) expect(",");
      adopt(targets, target());
      expect("=");
      adopt(values, expression());
    }
    Node node = wrap(Kind::kWith, {}, std::move(targets));
    adopt(node, std::move(values));
    adopt(node, closed_body("endwith"));
    return node;
  }

  Node target() {
    if (!accept("(")) return make(Kind::kVariable, name());
    const Nesting nesting(*this);
    Node node = tuple(&Parser::target);
    expect(")");
    return node;
  }

  // Reads the comma before an item, or the bracket after the last.
  bool has_item(bool is_first, std::string_view end) {
    if (accept(end)) return false;
    if (!is_first) expect(",");
    return !accept(end);
  }

  // One item or, if commas follow, a tuple.
  Node tuple(Node (Parser::*item)()) {
    Node first = (this->*item)();
    if (!sees({","})) return first;
    Node node = wrap(Kind::kTuple, {}, std::move(first));
    while (accept(",") && !sees({")", "}}", "%}", "in", "=", "recursive"})) adopt(node, (this->*item)());
    return node;
  }

  // From here to primary(), each function binds tighter than the one before.
  Node expression() {
    const Nesting nesting(*this);
    Node node = disjunction();
    while (accept("if")) {
      node = wrap(Kind::kConditional, {}, std::move(node));
      adopt(node, disjunction());
      adopt(node, accept("else") ? expression() : constant({}));
    }
    return node;
  }

  Node chain(Kind kind, Spellings operators, Node (Parser::*operand)()) {
    Node node = (this->*operand)();
    while (sees(operators)) {
      node = wrap(kind, take(), std::move(node));
      adopt(node, (this->*operand)());
    }
    return node;
  }

  Node disjunction() { return chain(Kind::kOr, {"or"}, &Parser::conjunction); }
  Node conjunction() { return chain(Kind::kAnd, {"and"}, &Parser::negation); }

  Node negation() {
    if (!accept("not")) return comparison();
    const Nesting nesting(*this);
    return wrap(Kind::kNot, {}, negation());
  }

  Node comparison() {
    const auto sees_operator = [&] {
      return sees({"==", "!=", "<", "<=", ">", ">=", "in"}) || (sees({"not"}) && sees({"in"}, 1));
    };
    Node first = sum();
    if (!sees_operator()) return first;
    Node node = wrap(Kind::kComparison, {}, std::move(first));
    while (sees_operator()) {
      std::string spelling = take();
      if (spelling == "not") spelling.append(1, ' ').append(take());
      adopt(node, wrap(Kind::kNamed, spelling, sum()));
    }
    return node;
  }

  Node sum() { return chain(Kind::kBinary, {"+", "-"}, &Parser::concatenation); }
  Node concatenation() { return chain(Kind::kBinary, {"~"}, &Parser::product); }
  Node product() { return chain(Kind::kBinary, {"*", "/", "//", "%"}, &Parser::power); }
  Node power() { return chain(Kind::kBinary, {"**"}, &Parser::filtered); }

  Node filtered() {
    Node node = signed_operand();
    while (sees({"|", "is"})) {
      if (accept("is")) {
        node = test(std::move(node));
        continue;
      }
      expect("|");
      node = filter(std::move(node));
    }
    return node;
  }

  Node filter(Node operand) {
    Node node = wrap(Kind::kFilter, name(), std::move(operand));
    if (accept("(")) read_arguments(node);
    return node;
  }

  Node test(Node operand) {
    const bool is_negated = accept("not");
    Node node = wrap(Kind::kTest, name(), std::move(operand));
    if (accept("(")) {
      read_arguments(node);
    } else if (peek().kind == Token::Kind::kSymbol ? sees({"[", "{"}) : !sees({"else", "or", "and"})) {
      adopt(node, postfixed());
    }
    if (is_negated) return wrap(Kind::kNot, {}, std::move(node));
    return node;
  }

  Node signed_operand() {
    if (!sees({"-", "+"})) return postfixed();
    const Nesting nesting(*this);
    const std::string sign = take();
    return wrap(Kind::kSign, sign, signed_operand());
  }

  Node postfixed() {
    Node node = primary();
    while (sees({".", "[", "("})) {
      if (accept("[")) {
        node = subscript(std::move(node));
      } else if (accept("(")) {
        node = wrap(Kind::kCall, {}, std::move(node));
        read_arguments(node);
      } else if (accept(".") && peek().kind == Token::Kind::kNumber) {
        node = wrap(Kind::kSubscript, {}, std::move(node));
        adopt(node, number());
      } else {
        node = wrap(Kind::kAttribute, name(), std::move(node));
      }
    }
    return node;
  }

  Node subscript(Node object) {
    const auto bound = [&] { return sees({":", "]"}) ? constant(Value::none()) : expression(); };
    Node node = wrap(Kind::kSubscript, {}, std::move(object));
    adopt(node, sees({":"}) ? bound() : expression());
    if (accept(":")) {
      node.kind = Kind::kSlice;
      adopt(node, bound());
      adopt(node, accept(":") ? bound() : constant(Value::none()));
    }
    expect("]");
    return node;
  }

  void read_arguments(Node& call) {
    for (bool is_first = true; has_item(is_first, ")"); is_first = false) {
      if (sees({"*", "**"})) {
        const std::string stars = take();
        adopt(call, wrap(Kind::kSpread, stars, expression()));
      } else if (sees({"="}, 1)) {
        const std::string keyword = name();
        expect("=");
        adopt(call, wrap(Kind::kNamed, keyword, expression()));
      } else {
        adopt(call, expression());
      }
    }
  }

  Node primary() {
    if (peek().kind == Token::Kind::kNumber) return number();
    if (peek().kind == Token::Kind::kString) {
      std::string joined;
      while (peek().kind == Token::Kind::kString) joined += take();
      return constant(Value::string(std::move(joined)));
    }
    if (accept("true") || accept("True")) return constant(Value::boolean(true));
    if (accept("false") || accept("False")) return constant(Value::boolean(false));
    if (accept("none") || accept("None")) return constant(Value::none());
    if (peek().kind == Token::Kind::kName) return make(Kind::kVariable, take());
    if (accept("[")) return collection(Kind::kList, "]");
    if (accept("{")) return collection(Kind::kDictionary, "}");

    if (!accept("(")) fail_expecting("an expression");
    Node node = sees({")"}) ? make(Kind::kTuple) : tuple(&Parser::expression);
    expect(")");
    return node;
  }

  Node collection(Kind kind, std::string_view end) {
    Node node = make(kind);
    while (has_item(node.children.empty(), end)) {
      adopt(node, expression());
      if (kind != Kind::kDictionary) continue;
      expect(":");
      adopt(node, expression());
    }
    return node;
  }

  Node number() {
    const std::optional<Value> value = parse_number(peek().spelling);
    if (!value) fail_expecting("a number that fits in 64 bits");
    take();
    return constant(*value);
  }

  std::vector<Token> tokens_;
  size_t position_ = 0;
  int depth_ = 0;
  bool is_in_loop_ = false;
};

}  // namespace

std::string literal_text(const Node& root) {
  std::string literals = root.constant.is(Value::Type::kString) ? root.constant.as_string() + '\0' : "";
  for (const Node& child : root.children) literals += literal_text(child);
  return literals;
}

Node parse(std::string_view source) {
  if (source.size() > kMaxSourceBytes) fail(Fault::kLimit, "it is longer than {} bytes", kMaxSourceBytes);
  return Parser(tokenize(source)).run();
}

}  // namespace doppio::jinja
