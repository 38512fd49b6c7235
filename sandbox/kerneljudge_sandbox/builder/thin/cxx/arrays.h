// The facade's array views, which have the same layout and the same conversions as torch's.
namespace c10 {

template <class T>
class ArrayRef {
  template <class Container>
  using Pointer = decltype(std::declval<Container>().data());

 public:
  using value_type = T;
  using size_type = size_t;
  using iterator = const T*;
  using const_iterator = const T*;

  constexpr ArrayRef() : first_(nullptr), count_(0) {}
  constexpr ArrayRef(const T& only) : first_(&only), count_(1) {}
  constexpr ArrayRef(const T* first, size_t count) : first_(first), count_(count) {}
  constexpr ArrayRef(const T* first, const T* last) : first_(first), count_(last - first) {}
  constexpr ArrayRef(const std::initializer_list<T>& items)
      : ArrayRef(items.size() ? items.begin() : nullptr, items.size()) {}
  template <size_t Count>
  constexpr ArrayRef(const T (&items)[Count]) : first_(items), count_(Count) {}
  template <
      class Container,
      class = std::enable_if_t<std::is_same_v<Pointer<Container>, T*> || std::is_same_v<Pointer<Container>, const T*>>>
  ArrayRef(const Container& items) : first_(items.data()), count_(items.size()) {}

  constexpr const T* begin() const { return first_; }
  constexpr const T* end() const { return first_ + count_; }
  constexpr const T* cbegin() const { return begin(); }
  constexpr const T* cend() const { return end(); }
  constexpr const T* data() const { return first_; }
  constexpr size_t size() const { return count_; }
  constexpr bool empty() const { return count_ == 0; }
  constexpr const T& operator[](size_t index) const { return first_[index]; }

  // These check their bounds, so they are only declared here, and torch's definitions are used.
  const T& front() const;
  const T& back() const;
  const T& at(size_t index) const;
  ArrayRef<T> slice(size_t start) const;
  ArrayRef<T> slice(size_t start, size_t count) const;

#ifdef KERNELJUDGE_HAS_vector
  std::vector<T> vec() const { return {begin(), end()}; }
#endif

  constexpr bool equals(ArrayRef other) const {
    bool same = count_ == other.count_;
    for (size_t index = 0; same && index < count_; ++index) same = first_[index] == other[index];
    return same;
  }
  friend bool operator==(ArrayRef left, ArrayRef right) { return left.equals(right); }
  friend bool operator!=(ArrayRef left, ArrayRef right) { return !left.equals(right); }

 private:
  const T* first_;
  size_t count_;
};

template <class T>
class OptionalArrayRef {
  using Maybe = std::optional<ArrayRef<T>>;

 public:
  constexpr OptionalArrayRef() = default;
  constexpr OptionalArrayRef(std::nullopt_t) {}
  constexpr OptionalArrayRef(const Maybe& items) : items_(items) {}
  constexpr OptionalArrayRef(const T& only) : items_(only) {}
  constexpr OptionalArrayRef(const std::initializer_list<T>& items) : items_(ArrayRef<T>(items)) {}
  template <
      class Items = ArrayRef<T>,
      class = std::enable_if_t<
          std::is_convertible_v<Items&&, ArrayRef<T>> && !std::is_convertible_v<Items&&, T> &&
          !std::is_same_v<std::decay_t<Items>, OptionalArrayRef>>>
  constexpr OptionalArrayRef(Items&& items) : items_(std::forward<Items>(items)) {}

 private:
  Maybe items_;
};

template <class T>
class IListRef {
 public:
  IListRef(const ArrayRef<T>& items) {
    static_assert(std::is_same_v<T, at::Tensor>);
    kerneljudge::make_tensor_list(kerneljudge_, items.data(), items.size());
  }
  IListRef(const std::initializer_list<T>& items) : IListRef(ArrayRef<T>(items)) {}
  template <class... Parts, class = std::enable_if_t<std::is_constructible_v<ArrayRef<T>, Parts...>>>
  IListRef(Parts&&... parts) : IListRef(static_cast<const ArrayRef<T>&>(ArrayRef<T>(std::forward<Parts>(parts)...))) {}

 private:
  kerneljudge::ListBytes kerneljudge_;
};

}  // namespace c10
