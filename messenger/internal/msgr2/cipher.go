package msgr2

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/subtle"
	"encoding/binary"
	"errors"
	"fmt"
)

const (
	blockSize  = aes.BlockSize
	gcmTagSize = 16
	nonceSize  = 12

	keySize       = 16
	minSecretSize = keySize + 2*nonceSize

	// In 2.1 the start of the first segment is sealed with the preamble.
	inlineSize      = 48
	sealedStartSize = preambleSize + inlineSize + gcmTagSize
)

var errNoncesSpent = errors.New("msgr2: this socket's nonces are used up; a new socket gets a new key")

func padded(n int) int { return (n + blockSize - 1) &^ (blockSize - 1) }

// A gcm encrypts or decrypts one direction.
type gcm struct {
	aead      cipher.AEAD
	block     cipher.Block
	nonce     [nonceSize]byte
	left      uint64 // operations before the nonce would repeat
	revision1 bool
}

// newCiphers splits the connection secret into the two directions.
func newCiphers(secret []byte, format Format) (toClient, toServer *gcm, err error) {
	if len(secret) < minSecretSize {
		return nil, nil, fmt.Errorf("msgr2: connection secret of %d bytes, want at least %d", len(secret), minSecretSize)
	}
	block, err := aes.NewCipher(secret[:keySize])
	if err != nil {
		return nil, nil, err
	}
	aead, err := cipher.NewGCM(block)
	if err != nil {
		return nil, nil, err
	}
	direction := func(nonce []byte) *gcm {
		g := &gcm{aead: aead, block: block, nonce: [nonceSize]byte(nonce), left: 1 << 32, revision1: format.Revision1}
		if format.Revision1 {
			g.left = 1<<64 - 1
		}
		return g
	}
	return direction(secret[keySize:]), direction(secret[keySize+nonceSize:]), nil
}

func (g *gcm) step() {
	g.left--
	if g.revision1 {
		le.PutUint64(g.nonce[4:], le.Uint64(g.nonce[4:])+1)
	} else {
		le.PutUint32(g.nonce[:], le.Uint32(g.nonce[:])+1)
	}
}

// seal encrypts src into dst, which may be the same. The last gcmTagSize bytes of each are for the tag.
func (g *gcm) seal(dst, src []byte) {
	g.aead.Seal(dst[:0], g.nonce[:], src[:len(src)-gcmTagSize], nil)
	g.step()
}

// open decrypts src into dst, which may start at the same byte.
func (g *gcm) open(dst, src []byte) error {
	if g.left == 0 {
		return errNoncesSpent
	}
	if _, err := g.aead.Open(dst[:0], g.nonce[:], src, nil); err != nil {
		return fmt.Errorf("%w: it was not sealed with this socket's key, or was changed since", ErrChecksum)
	}
	g.step()
	return nil
}

// peek decrypts the start of the next operation without authenticating it.
// Revision 2.0 leaves no other way to learn where that operation ends.
func (g *gcm) peek(dst, src []byte) {
	const firstCounter = 2 // GCM spends counter 1 on the tag
	for i := 0; i < len(src); i += blockSize {
		stream := dst[i : i+blockSize]
		copy(stream, g.nonce[:])
		binary.BigEndian.PutUint32(stream[nonceSize:], uint32(firstCounter+i/blockSize))
		g.block.Encrypt(stream, stream)
		subtle.XORBytes(stream, stream, src[i:])
	}
}
